"""Record a simulated heart, one plane after another."""

from typing import NamedTuple

import numpy as np

from cytojax.assays.heart.simulation.anatomy import compute_volumes, sample_heart
from cytojax.assays.heart.simulation.imaging import Microscope, render_frame, sample_appearance
from cytojax.assays.heart.simulation.specimen import Specimen

_VOLUME_PHASE_COUNT = 32
_UM3_PER_NL = 1e6


class Simulation(NamedTuple):
    """A recording and its ground truth."""

    recording: np.ndarray
    """`(t, z, y, x)` uint16 intensities."""
    labels: np.ndarray
    """`(t, z, y, x)` uint8 labels: 0 background, 1 the atrium's lumen and 2 the ventricle's."""
    phases: np.ndarray
    """`(t, z)` phases, in atrial beats."""
    z_step_um: float
    """The distance between planes."""
    volumes_nl: np.ndarray | None
    """`(32, 2)` volumes of the atrium and the ventricle over one ventricular cycle, if they were computed."""


def simulate(specimen: Specimen = Specimen(), *, seed: int = 0, volumes: bool = True) -> Simulation:
    """Simulate a light-sheet recording in which each plane's movie starts at a random phase.

    Args:
        specimen: The heart and the microscope.
        seed: Seeds the geometry, the textures, the phases and the noise.
        volumes: Whether to compute the true volumes, which takes time.

    Returns:
        The recording and its ground truth.

    >>> heart = simulate(Specimen(shape=(3, 8, 64, 64)))
    >>> heart.recording.shape, heart.volumes_nl.shape
    ((3, 8, 64, 64), (32, 2))
    """
    rng = np.random.default_rng([seed, 1])
    _, plane_count, height, width = specimen.shape
    heart = sample_heart(specimen, rng)
    low, high = heart.compute_bounds()
    corner = _sample_frame_corner(low[1:], high[1:], np.array([height, width]), rng)
    z_min = low[0]
    z_max = high[0]
    z_edges, z_step = np.linspace(z_min, z_max, plane_count + 1, retstep=True)
    z_positions = z_edges[:-1] + z_step * rng.random()
    phases = _sample_phases(specimen, rng)
    appearance = sample_appearance(specimen, rng)
    microscope = Microscope(specimen, z_max - z_min, rng)

    recording = np.empty(specimen.shape, np.uint16)
    labels = np.empty(specimen.shape, np.uint8)
    for plane, z in enumerate(z_positions):
        depth = z - z_min if appearance.is_viewed_from_top else z_max - z
        degradation = specimen.depth_blur * (depth / (z_max - z_min))
        views = [np.array([phase, z, *corner, degradation], np.float32) for phase in phases[:, plane]]
        frames = [render_frame(heart, appearance, view, (height, width)) for view in views]
        fluorescence, plane_labels = zip(*frames, strict=True)
        labels[:, plane] = np.stack(plane_labels)
        recording[:, plane] = microscope.record_movie(np.stack(fluorescence), z, degradation)

    volumes_nl = None
    if volumes:
        cycle_phases = specimen.conduction * np.arange(_VOLUME_PHASE_COUNT) / _VOLUME_PHASE_COUNT
        volumes_px3 = np.array([compute_volumes(heart, np.float32(phase), low, high) for phase in cycle_phases])
        volumes_nl = volumes_px3 * specimen.pixel_size_um**3 / _UM3_PER_NL
    return Simulation(recording, labels, phases, float(z_step * specimen.pixel_size_um), volumes_nl)


def _sample_frame_corner(
    low: np.ndarray, high: np.ndarray, frame_shape: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the `y, x` of the first pixel of a frame that contains the box from `low` to `high`, off centre."""
    margin = np.maximum(frame_shape - (high - low), 0) / 2
    return (low + high) / 2 - frame_shape / 2 + margin * rng.uniform(-0.7, 0.7, 2)


def _sample_phases(specimen: Specimen, rng: np.random.Generator) -> np.ndarray:
    """Return the `(t, z)` phases of `specimen` in atrial beats, from random beat durations and start times."""
    frame_count, plane_count = specimen.shape[:2]
    deviations = rng.normal(size=(plane_count, frame_count + 4)).clip(-3, 3)
    durations_s = 60 / specimen.rate_bpm * (1 + specimen.irregularity * deviations)
    start_times_s = durations_s[:, :2].sum(axis=1) * rng.random(plane_count)
    frame_times_s = specimen.frame_interval_s * np.arange(frame_count)
    phases = []
    for start_time_s, plane_durations_s in zip(start_times_s, durations_s, strict=True):
        beat_times_s = np.cumsum([0, *plane_durations_s])
        phases.append(np.interp(start_time_s + frame_times_s, beat_times_s, np.arange(len(beat_times_s))))
    return np.transpose(phases) + rng.integers(specimen.conduction, size=plane_count)
