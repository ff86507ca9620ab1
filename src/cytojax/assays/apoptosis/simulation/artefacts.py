"""What degrades a simulated movie: debris in the specimen, and the optics and noise of the microscope."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from cytojax.assays.apoptosis.simulation.ellipses import Ellipses, select_ellipses
from cytojax.assays.apoptosis.simulation.leukocytes import PLANE_COUNT, Z_STEP_DIAMETERS
from cytojax.assays.apoptosis.simulation.population import Traits
from cytojax.assays.apoptosis.simulation.specimen import Specimen
from cytojax.assays.common.simulation import generate_smooth_field, sample_log_uniform, sample_uniform_positions

_BLACK_LEVEL = 100
_DYNAMIC_RANGE = 3900


class Debris:
    """Specks, with drifting out-of-focus particles in a monolayer, or static patches and fibres in a tissue."""

    def __init__(self, specimen: Specimen, cell_count: int, rng: np.random.Generator) -> None:
        self._is_tissue = specimen.kind == "leukocytes"
        self._cell_px = specimen.cell_px
        particle_count = rng.poisson(specimen.debris * cell_count * (4 if self._is_tissue else 1))
        self._traits = Traits(particle_count, rng)
        self._anchors = sample_uniform_positions(rng, specimen.shape[1:], (particle_count, 1))

    def iter_ellipses(self, time: float) -> Iterator[Ellipses]:
        """Yield the ellipses of all particles at `time`."""
        get_trait = self._traits.get_uniform
        oscillate = self._traits.compute_oscillation
        cell_px = self._cell_px
        kind_quantile = get_trait("kind")
        specks = Ellipses(
            position=self._anchors + 3 * cell_px * get_trait("speed") ** 4 * oscillate("drift", time, 40),
            radius=cell_px * get_trait("size", 0.04, 0.2),
            intensity=get_trait("glow", 0.2, 2) * (1 + 0.4 * oscillate("glow", time, 25).real),
            z=get_trait("z", 0, PLANE_COUNT * Z_STEP_DIAMETERS) * cell_px,
        )
        yield select_ellipses(specks, kind_quantile < 0.7)

        large_radius = cell_px * get_trait("size", 0.25, 0.7)
        if self._is_tissue:
            static = specks._replace(position=self._anchors)
            patches = static._replace(
                radius=large_radius, intensity=0.3 * specks.intensity, coarse_texture=0.5, edge_width=0.4
            )
            yield select_ellipses(patches, kind_quantile > 0.85)
            fibres = static._replace(
                radius=0.4 * cell_px,
                intensity=0.25 * specks.intensity,
                aspect_ratio=get_trait("long", 20, 50),
                angle=get_trait("angle", 0, 7),
                curvature=get_trait("bend", -2, 2),
            )
            yield select_ellipses(fibres, np.abs(kind_quantile - 0.75) < 0.05)
        else:
            defocused = specks._replace(
                radius=large_radius, intensity=0.7 * specks.intensity, edge_width=get_trait("soft", 0.3, 1)
            )
            yield select_ellipses(defocused, kind_quantile >= 0.7)


class Microscope:
    """Applies blur, haze, bleaching, uneven illumination and noise."""

    def __init__(self, specimen: Specimen, rng: np.random.Generator) -> None:
        def sample_gain_field(max_log_std: float, scale_diameters: float) -> np.ndarray:
            log_std = rng.uniform(0, max_log_std)
            return np.exp(log_std * generate_smooth_field(rng, specimen.shape[1:], scale_diameters * specimen.cell_px))

        self._specimen = specimen
        self._rng = rng
        self._illumination = sample_gain_field(0.2, 12)
        self._background = sample_log_uniform(rng, 0.02, 0.8) * sample_gain_field(0.3, 5)
        self._haze = rng.uniform(0, 0.3)
        self._flicker = 0.06 * rng.random() ** 2
        self._saturation_level = sample_log_uniform(rng, 2.2, 12) + self._background.mean()
        self._defocus_knots = rng.random(5) ** 2

    def record_frame(self, emission: np.ndarray, progress: float) -> np.ndarray:
        """Return the uint16 image of `emission`, at `progress` from 0 in the first frame to 1 in the last."""
        specimen = self._specimen
        knot_times = np.linspace(0, 1, len(self._defocus_knots))
        defocus = specimen.focus_drift * np.interp(progress, knot_times, self._defocus_knots)
        sigma = specimen.cell_px * np.hypot(specimen.blur, defocus)
        image = ndimage.gaussian_filter(emission, sigma, axes=(-2, -1), truncate=3)
        odd_cell_px = int(specimen.cell_px) | 1
        image = image + self._haze * ndimage.uniform_filter(image, odd_cell_px, axes=(-2, -1))
        gain = (1 - specimen.bleaching) ** progress * (1 + self._flicker * self._rng.normal())
        image = (gain * image + self._background) * self._illumination
        noise_std = np.sqrt(np.abs(image) + 0.1) / specimen.signal_to_noise
        image = image + noise_std * self._rng.standard_normal(image.shape, np.float32)
        normalised = np.clip(image / self._saturation_level, -0.025, 1)
        return np.rint(_BLACK_LEVEL + _DYNAMIC_RANGE * normalised).astype(np.uint16)
