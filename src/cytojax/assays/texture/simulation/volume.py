"""Simulate the coherent speckle of one OCT volume, from mitochondria that fragment from threads into granules."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cytojax.assays.common.simulation import generate_smooth_field

_SCATTERERS_PER_THREAD = 12
_GRANULES_PER_THREAD = 3
_AXIAL_RESOLUTION_PX = 0.6
_CYTOPLASM_AMPLITUDE = 0.25  # Relative to the mitochondria.
_REFLECTION_WIDTH_PX2 = 1.3
_GLINT_COUNT = 3

# Field amplitudes, relative to the detector noise.
_COVERSLIP_AMPLITUDE = 120
_GHOST_AMPLITUDE = 8
_LINE_AMPLITUDE = 9
_GLINT_AMPLITUDE = 25


@dataclass(frozen=True, kw_only=True)
class Specimen:
    """The parameters of a simulated volume. Lengths are in voxels of about 1.5 µm."""

    shape: tuple[int, int, int] = (64, 96, 64)
    """`(B-scans, depth, width)`."""
    fragmentation: float = 0
    """From 0, for threads, to 1, for granules. The tissue's mean brightness does not depend on it."""
    coverslip: bool = True
    """True for a culture on a coverslip. False for an explant, which has layers and vessel shadows."""
    tilt: float = 0.08
    """The maximum slope of the tissue's base along each lateral axis."""
    threads: float = 0.012
    """Mitochondria per voxel of tissue."""
    resolution: float = 1.0
    """The lateral standard deviation of the beam's field."""
    signal_db: float = 20
    """The tissue's signal-to-noise ratio."""
    artefacts: bool = True
    """Whether to add a ghost of the coverslip, a line at a fixed depth, and glints that brighten entire A-scans."""


class Simulation(NamedTuple):
    """A simulated volume and its ground truth."""

    volume: np.ndarray
    """`(B-scans, depth, width)` uint8 intensities on a logarithmic scale."""
    tissue: np.ndarray
    """Booleans of the same shape, true inside the tissue."""
    base: np.ndarray
    """`(B-scans, width)` depth of the surface on which the tissue lies, in voxels."""


def simulate(specimen: Specimen = Specimen(), *, seed: int = 0) -> Simulation:
    """Simulate one OCT volume.

    Args:
        specimen: The tissue and the imaging conditions.
        seed: Seeds the simulation. One seed gives the same cells at any `fragmentation`.

    Returns:
        The volume and its ground truth.

    >>> simulate(Specimen(shape=(8, 64, 16))).volume.shape
    (8, 64, 16)
    """
    rng = np.random.default_rng(seed)
    scan_count, depth, width = specimen.shape
    y, x = np.ogrid[:scan_count, :width]
    y_slope, x_slope = rng.uniform(-1, 1, 2) * specimen.tilt
    base = depth * rng.uniform(0.68, 0.74) + y_slope * (y - scan_count / 2) + x_slope * (x - width / 2)
    relief = generate_smooth_field(rng, (scan_count, width), 14)
    relative_thickness = (1 + 0.3 * relief).clip(0) if specimen.coverslip else 1.7 + 0.05 * relief
    thickness = min(depth * 0.3, 100) * relative_thickness
    height = (base[:, None] - np.arange(depth)[None, :, None]).astype(np.float32)
    tissue = (height > 0) & (height < thickness[:, None])

    amplitude = np.exp(-0.3 * (1 - height / thickness.max()), dtype=np.float32)
    if not specimen.coverslip:
        vessels = np.exp(-((generate_smooth_field(rng, (scan_count, width), 30) / 0.12) ** 2))
        amplitude = amplitude * (1 + 0.3 * np.cos(3 * np.pi * height / thickness.max()))
        amplitude = amplitude * (1 - 0.6 * vessels[:, None])
    field = np.zeros(specimen.shape, np.complex64)
    tissue_depths = np.flatnonzero(tissue.any(axis=(0, 2)))
    slab = np.s_[:, tissue_depths[0] : tissue_depths[-1] + 1]
    gain = 10 ** (specimen.signal_db / 20)
    field[slab] = _simulate_speckle(rng, specimen, field[slab].shape) * (tissue * amplitude)[slab] * gain

    if specimen.coverslip:
        field += _simulate_coverslip(height, has_ghost=specimen.artefacts)
    if specimen.artefacts:
        field[:, rng.integers(depth // 20, depth // 6)] += _LINE_AMPLITUDE
        glint_scans = rng.integers(scan_count, size=_GLINT_COUNT)
        glint_columns = rng.integers(width, size=_GLINT_COUNT)
        field[glint_scans, :, glint_columns] += _GLINT_AMPLITUDE
    intensity = np.abs(field + _generate_complex_noise(rng, specimen.shape)) ** 2
    volume = (50 + 45 * np.log10(intensity + 0.08)).clip(0, 255).astype(np.uint8)
    return Simulation(volume, tissue, base)


def _simulate_coverslip(height: np.ndarray, has_ghost: bool) -> np.ndarray:
    """Return the field of the reflection at `height` 0 and, if `has_ghost`, of a weaker copy below it."""
    field = _COVERSLIP_AMPLITUDE * np.exp(-(height**2) / _REFLECTION_WIDTH_PX2)
    if has_ghost:
        ghost_offset = 0.15 * height.shape[1]
        field += _GHOST_AMPLITUDE * np.exp(-((height + ghost_offset) ** 2) / _REFLECTION_WIDTH_PX2)
    return field


def _generate_complex_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return complex64 circular Gaussian noise of `shape`, with a mean power of 1."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5


def _simulate_speckle(rng: np.random.Generator, specimen: Specimen, shape: tuple[int, ...]) -> np.ndarray:
    """Return the complex field of the mitochondria and cytoplasm of `specimen`, with a mean power of 1."""
    positions, phasors = _sample_scatterers(rng, specimen, shape)
    indices = np.ravel_multi_index(tuple(np.floor(positions).astype(int).T), shape, mode="wrap")
    voxel_count = math.prod(shape)
    field = np.bincount(indices, phasors.real, voxel_count) + 1j * np.bincount(indices, phasors.imag, voxel_count)
    field = field.reshape(shape) / np.sqrt(specimen.threads * _SCATTERERS_PER_THREAD)
    field += _CYTOPLASM_AMPLITUDE * _generate_complex_noise(rng, shape)
    sigmas = (specimen.resolution, _AXIAL_RESOLUTION_PX, specimen.resolution)
    field = ndimage.gaussian_filter(field.astype(np.complex64), sigmas, mode="wrap", truncate=3)
    return field / np.sqrt(np.mean(np.abs(field) ** 2))


def _sample_scatterers(
    rng: np.random.Generator, specimen: Specimen, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(n, 3)` positions and `(n,)` complex amplitudes of the mitochondria's scatterers within `shape`."""
    thread_count = round(specimen.threads * math.prod(shape))
    initial_directions = rng.normal(size=(thread_count, 1, 3)) * [1, 0.25, 1]  # Threads lie mostly across the beam.
    directions = initial_directions + rng.normal(0, 0.25, (thread_count, _SCATTERERS_PER_THREAD, 3)).cumsum(axis=1)
    steps = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    positions = rng.uniform(0, shape, (thread_count, 1, 3)) + steps.cumsum(axis=1)
    scatterers_per_granule = _SCATTERERS_PER_THREAD // _GRANULES_PER_THREAD
    positions = positions.reshape(thread_count, _GRANULES_PER_THREAD, scatterers_per_granule, 3)
    phasors = np.exp(2j * np.pi * rng.random(positions.shape[:3]))

    is_fragmented = rng.random((thread_count, _GRANULES_PER_THREAD, 1)) < specimen.fragmentation
    displacements = rng.normal(0, 1.5, (thread_count, _GRANULES_PER_THREAD, 1, 3))
    positions = np.where(is_fragmented[..., None], positions.mean(axis=2, keepdims=True) + displacements, positions)
    # A granule's n scatterers are in phase, so scaling each by 1/√n keeps the power that they had in the thread.
    phasors = np.where(is_fragmented, phasors[..., :1] / np.sqrt(scatterers_per_granule), phasors)
    return positions.reshape(-1, 3), phasors.ravel()
