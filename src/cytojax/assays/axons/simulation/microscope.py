"""The optical model and the camera, which convert the material in a field to a frame."""

import numpy as np
from scipy import fft, ndimage

from cytojax.assays.axons.simulation.specimen import Specimen
from cytojax.assays.common.simulation import Discs, generate_smooth_field, sample_log_uniform, sample_uniform_positions

_MAX_GREY_LEVEL = 4095
_BLACK_LEVEL = 100
_FFT_MARGIN_PX = 16
_MAX_PHASE_SHIFT = 2.6  # In radians.
_PIXELS_PER_DUST_SPECK = 30000


class Microscope:
    """Optics and a 12-bit camera, with random aberrations and artefacts that persist across frames."""

    def __init__(self, specimen: Specimen, rng: np.random.Generator) -> None:
        self._specimen = specimen
        field_shape = specimen.shape[1:]
        self._padded_shape = [fft.next_fast_len(size + 2 * _FFT_MARGIN_PX) for size in field_shape]
        frequencies = [fft.fftfreq(size).astype(np.float32) for size in self._padded_shape]
        frequency_y, frequency_x = np.meshgrid(*frequencies, indexing="ij")
        self._squared_frequency = frequency_y**2 + frequency_x**2

        # Oblique illumination favours the frequencies on one side, which gives objects a relief.
        oblique_angle = rng.uniform(0, 2 * np.pi)
        oblique_frequency = frequency_y * np.cos(oblique_angle) + frequency_x * np.sin(oblique_angle)
        self._oblique_filter = 1 + rng.uniform(0, 0.5) ** 2 * np.tanh(12 * oblique_frequency)

        # A frame blends two focal planes, each of which moves linearly from its initial to its final defocus.
        self._focus_weight = 0.5 + 0.5 * np.tanh(generate_smooth_field(rng, field_shape, 250))
        self._initial_defocus, self._final_defocus = specimen.defocus * rng.uniform(-1, 1, (2, 2))

        self._illumination = 1 + rng.uniform(0, 0.15) * generate_smooth_field(rng, field_shape, 300)
        texture_amplitude = 2 * rng.uniform(0, 0.3) ** 2
        self._background_texture = texture_amplitude * generate_smooth_field(rng, field_shape, rng.uniform(6, 50))

        self._plate_transmission = rng.uniform(0.45, 0.7)
        self._axon_phase_shift = sample_log_uniform(rng, 0.05, 0.3)
        self._haze_weight = rng.uniform(0, 0.8)
        self._gamma = min(1, rng.uniform(0.5, 1.5))
        self._autofluorescence = np.exp(rng.uniform(-2, 1))
        self._gain = np.exp(rng.uniform(-0.7, 0.7))
        self._noise_correlation_px = rng.choice([0, 0, 0.5, 0.8])
        self._fixed_pattern = specimen.fixed_pattern * _generate_fixed_pattern(field_shape, rng)

    def render_frame(
        self,
        time: float,
        *,
        transparent: np.ndarray,
        opaque: np.ndarray,
        bright: np.ndarray,
        particles: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Render one frame from four `(y, x)` layers, in each of which 1 corresponds to a typical axon.

        Args:
            time: The frame's time, from 0 to 1, which sets the defocus.
            transparent: The material that shifts the phase of the light, or fluoresces.
            opaque: The material that absorbs light in phase contrast. It fluoresces too.
            bright: The material that adds light in both imaging modes.
            particles: The image of the out-of-focus particles, which is not blurred again.
            rng: The generator of the temporal noise.

        Returns:
            A `(y, x)` uint16 frame.
        """
        specimen = self._specimen
        defocus_pair = self._initial_defocus + time * (self._final_defocus - self._initial_defocus)
        peak_attenuation = specimen.width_px / np.hypot(specimen.width_px, 2.4 * specimen.blur_px)
        if specimen.contrast == "phase":
            axon_contrast = 0.55 * np.tanh(2.4 * self._axon_phase_shift / self._plate_transmission * peak_attenuation)
            intensity = self._render_phase_contrast(transparent, opaque, defocus_pair)
            intensity = intensity + 0.35 * bright * np.exp(-0.9 * opaque)
            intensity += axon_contrast * (particles + self._background_texture)
            intensity = intensity * self._illumination
            relative_variance = np.float32(1)
            grey_scale = 1700 * self._gain**0.4
            gamma: float = 1
        else:
            axon_contrast = peak_attenuation
            intensity = self._render_fluorescence(transparent + opaque + bright, defocus_pair)
            intensity = intensity + 0.3 * np.abs(particles + self._background_texture)
            intensity = (intensity + self._autofluorescence) * self._illumination
            relative_variance = np.maximum(intensity, 0) / (self._autofluorescence + axon_contrast)
            grey_scale = 300 * self._gain
            gamma = self._gamma
        noise = np.sqrt(relative_variance) * self._sample_noise(rng) + self._fixed_pattern
        intensity = intensity + axon_contrast / specimen.signal_to_noise * noise
        normalised = np.clip(_BLACK_LEVEL + grey_scale * intensity, 0, _MAX_GREY_LEVEL) / _MAX_GREY_LEVEL
        return np.rint(_MAX_GREY_LEVEL * normalised**gamma).astype(np.uint16)

    def _sample_noise(self, rng: np.random.Generator) -> np.ndarray:
        """Sample one frame's noise, correlated between pixels as after interpolation, demosaicing or JPEG coding."""
        noise = rng.standard_normal(self._specimen.shape[1:], np.float32)
        if not self._noise_correlation_px:
            return noise
        return ndimage.gaussian_filter(noise, self._noise_correlation_px) * (0.6 + 1.4 * self._noise_correlation_px)

    def _render_phase_contrast(
        self, transparent: np.ndarray, opaque: np.ndarray, defocus_pair: np.ndarray
    ) -> np.ndarray:
        """Return the intensity of a wave that is delayed by `transparent` and attenuated by `opaque`."""
        phase_shift = _MAX_PHASE_SHIFT * np.tanh(self._axon_phase_shift * transparent / _MAX_PHASE_SHIFT)
        spectrum = self._compute_spectrum(np.exp(1j * phase_shift - 0.3 * np.maximum(opaque, 0)))
        # The phase plate attenuates and advances the lowest frequencies, which also causes the halo.
        low_pass = self._build_gaussian_filter(self._specimen.halo_px)
        plate_filter = 1 - (1 + 1j * np.float32(self._plate_transmission)) * low_pass
        spectrum *= plate_filter * self._oblique_filter / self._plate_transmission
        planes = []
        for defocus in defocus_pair:
            propagator = np.exp(np.complex64(45j * defocus) * self._squared_frequency)
            wave = self._invert_spectrum(spectrum * self._build_blur_filter(defocus) * propagator)
            planes.append(wave.real**2 + wave.imag**2)
        return self._blend_planes(*planes)

    def _render_fluorescence(self, dye: np.ndarray, defocus_pair: np.ndarray) -> np.ndarray:
        """Return the intensity of `dye`, blurred and with haze."""
        spectrum = self._compute_spectrum(dye)
        haze_filter = self._haze_weight * self._build_gaussian_filter(self._specimen.halo_px)
        planes = [
            self._invert_spectrum(spectrum * (self._build_blur_filter(defocus) + haze_filter)).real
            for defocus in defocus_pair
        ]
        return self._blend_planes(*planes)

    def _build_blur_filter(self, defocus: float) -> np.ndarray:
        """Return the transfer function of the optics at `defocus`."""
        return self._build_gaussian_filter(np.hypot(self._specimen.blur_px, 1.3 * defocus))

    def _build_gaussian_filter(self, sigma_px: float) -> np.ndarray:
        """Return the transfer function of a Gaussian blur with standard deviation `sigma_px`."""
        return np.exp(np.float32(-2 * np.pi**2 * sigma_px**2) * self._squared_frequency)

    def _compute_spectrum(self, image: np.ndarray) -> np.ndarray:
        """Return the Fourier transform of `image`, padded with its edge values to limit wrap-around."""
        padding = [
            (_FFT_MARGIN_PX, padded_size - size - _FFT_MARGIN_PX)
            for padded_size, size in zip(self._padded_shape, image.shape, strict=True)
        ]
        return fft.fft2(np.pad(image.astype(np.complex64), padding, "edge"))

    def _invert_spectrum(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the complex image of `spectrum`, without the padding."""
        _, height, width = self._specimen.shape
        return fft.ifft2(spectrum)[_FFT_MARGIN_PX : _FFT_MARGIN_PX + height, _FFT_MARGIN_PX : _FFT_MARGIN_PX + width]

    def _blend_planes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Interpolate between the focal planes `first` and `second`, with a weight that varies over the field."""
        return first + self._focus_weight * (second - first)


def _generate_fixed_pattern(field_shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return a `field_shape` image of per-pixel offsets, row or column stripes, and the shadows of dust."""
    height, width = field_shape
    dust_count = height * width // _PIXELS_PER_DUST_SPECK
    dust_positions = sample_uniform_positions(rng, field_shape, dust_count)
    dust = Discs.from_arrays(dust_positions, radius=rng.uniform(3, 12, dust_count), height=-1.5)
    stripe_shape = (1, width) if rng.random() < 0.5 else (height, 1)
    stripes = rng.normal(size=stripe_shape)
    return rng.normal(size=field_shape) + 0.3 * stripes + dust.render_paraboloids(field_shape)
