"""Simulate one stack of fluorescent spots in tissue."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage

_AXIAL_SIGMA_SECTIONS = 1.2  # The standard deviation of a spot's profile along z.
_FWHM_PER_SIGMA = 2.355


@dataclass(frozen=True, kw_only=True)
class Specimen:
    """The tissue and the microscope. Intensities are in photons per pixel, and one photon is one grey level."""

    shape: tuple[int, int, int] = (1, 256, 256)
    """The `(z, y, x)` shape of the stack."""
    spots: int = 100
    """The number of spots."""
    spot_size_px: float = 3.0
    """The median full width at half maximum. It varies by 10% between spots."""
    brightness: float = 300
    """The median peak intensity of a spot."""
    brightness_spread: float = 0.3
    """The standard deviation of the logarithm of the peak intensity."""
    background: float = 50
    """The uniform background intensity."""
    tissue_share: float = 0.5
    """The fraction of the field that tissue covers. All spots lie in the tissue."""
    glow: float = 50
    """The intensity of the tissue's autofluorescence."""
    fibres: float = 0
    """The intensity of thin lines in the tissue, which are not spots."""
    hot_pixels: int = 0
    """The number of hot camera pixels."""
    read_noise: float = 2
    """The standard deviation of the camera's Gaussian noise."""
    offset: float = 100
    """The camera's offset."""


def simulate(specimen: Specimen = Specimen(), *, seed: int = 0) -> tuple[np.ndarray, pd.DataFrame]:
    """Simulate one stack, with photon noise and read noise.

    Args:
        specimen: The tissue and the microscope.
        seed: Seeds every random draw.

    Returns:
        The `(z, y, x)` uint16 stack, and a row for each spot with `z`, `y`, `x`, `size_px` and `brightness`.
        Coordinates are 0-based and fractional.
    """
    rng = np.random.default_rng(seed)
    depth, height, width = specimen.shape
    field_shape = (height, width)

    tissue_noise = _sample_smooth_noise(rng, field_shape, min(field_shape) / 10)
    tissue = tissue_noise >= np.quantile(tissue_noise, 1 - specimen.tissue_share)
    y, x = (rng.choice(np.argwhere(tissue), specimen.spots) + rng.uniform(-0.5, 0.5, (specimen.spots, 2))).T
    z = rng.uniform(0, depth - 1, specimen.spots)
    sizes_px = specimen.spot_size_px * rng.lognormal(0, 0.1, specimen.spots)
    brightness = specimen.brightness * rng.lognormal(0, specimen.brightness_spread, specimen.spots)
    background = _simulate_background(rng, specimen, tissue)

    # Each spot is a separable Gaussian, so a section is one matrix product.
    y_profiles = _compute_gaussian_profiles(height, y, sizes_px)
    x_profiles = _compute_gaussian_profiles(width, x, sizes_px)
    section_amplitudes = brightness * np.exp(-((np.arange(depth)[:, None] - z) ** 2) / (2 * _AXIAL_SIGMA_SECTIONS**2))
    photons = np.stack(
        [rng.poisson(background + (y_profiles.T * amplitudes) @ x_profiles) for amplitudes in section_amplitudes]
    )
    stack = photons + rng.normal(specimen.offset, specimen.read_noise, photons.shape)
    hot_y, hot_x = rng.integers(field_shape, size=(specimen.hot_pixels, 2)).T
    stack[:, hot_y, hot_x] += specimen.brightness * rng.uniform(2, 30, specimen.hot_pixels)
    truth = pd.DataFrame({"z": z, "y": y, "x": x, "size_px": sizes_px, "brightness": brightness})
    return stack.round().clip(0, np.iinfo(np.uint16).max).astype(np.uint16), truth


def _simulate_background(rng: np.random.Generator, specimen: Specimen, tissue: np.ndarray) -> np.ndarray:
    """Return the expected photons without spots: the background, and autofluorescence and fibres within `tissue`."""
    fibre_mask = tissue & (np.abs(_sample_smooth_noise(rng, tissue.shape, 20)) < 0.03)
    fibres = ndimage.gaussian_filter(3.0 * fibre_mask, specimen.spot_size_px / _FWHM_PER_SIGMA)
    modulation = np.exp(0.2 * _sample_smooth_noise(rng, tissue.shape, 15))
    autofluorescence = ndimage.gaussian_filter(tissue.astype(float), 3) * modulation
    return specimen.background + specimen.glow * autofluorescence + specimen.fibres * fibres


def _sample_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], sigma_px: float) -> np.ndarray:
    """Return periodic noise of `shape`, smoothed by a Gaussian of `sigma_px` and standardised."""
    spectrum = ndimage.fourier_gaussian(np.fft.rfft2(rng.normal(size=shape)), sigma_px, shape[1])
    noise = np.fft.irfft2(spectrum, shape)
    return (noise - noise.mean()) / noise.std()


def _compute_gaussian_profiles(length: int, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return `(len(centres), length)` Gaussians of height 1, with full `widths` at half maximum."""
    return np.exp2(-4 * ((np.arange(length) - centres[:, None]) / widths[:, None]) ** 2)
