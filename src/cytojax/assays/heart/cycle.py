"""Reconstruct the cardiac cycle from a measurement: rates, phases and areas, in frames and pixels."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cytojax.assays.heart.measure import Measurement
from cytojax.assays.heart.phases import PHASE_COUNT, fold_beats, synchronise_signals
from cytojax.assays.heart.rate import MIN_FRAME_COUNT, Rate, fit_rate
from cytojax.assays.heart.settings import CHAMBERS

CYCLE_FRAME_COUNT = 16
"""The number of phases in a synchronised label stack."""

_MIN_VOLUME_PLANES = 5
_PERIOD_TOLERANCE = 0.05
_MAX_BACKGROUND_LEVEL = 0.45
_MIN_WALL_FRACTION = 0.75
_MIN_CHAMBER_AREA_FRACTION = 0.03
_MAX_END_AREA_FRACTION = 0.3
_MAX_RELATIVE_BORDER_LENGTH = 0.4
# A chamber that does not beat is still deformed slightly by one that does.
_MIN_AREA_VARIATION = 0.02


@dataclass(frozen=True)
class ChamberCycle:
    """The mean beat of one chamber."""

    rate: Rate
    """Its rate, for a frame interval of one second."""
    note: str = ""
    """The reasons for any missing values."""
    areas: np.ndarray | None = None
    """`(32, z)` areas in pixels over its cycle; `None` unless it was found and the heart beats."""
    phases: list[np.ndarray] = field(default_factory=list)
    """Each plane's `(t,)` phases, in beats of this chamber."""
    is_complete: bool = False
    """Whether the stack contains all of it, so that it has a volume."""


@dataclass(frozen=True)
class Cycle:
    """The mean beat of a heart. If its chambers were found, phase 0 is the end of atrial filling."""

    chambers: tuple[ChamberCycle, ChamberCycle]
    """The atrium and the ventricle."""
    period: float = np.nan
    """The duration of a beat of the slower chamber, in frames."""
    phases: list[np.ndarray] = field(default_factory=list)
    """Each plane's `(t,)` phases, in beats of the slower chamber. It is empty if nothing beats."""
    trusted: bool = False
    """Whether the recording was segmented, and is of the kind on which the model was trained."""

    def interpolate_phases(self, frame_times: np.ndarray) -> Self:
        """Return the cycle with `phases` at the uneven `frame_times`, which are in frame intervals."""
        phases = [np.interp(frame_times, np.arange(len(plane_phases)), plane_phases) for plane_phases in self.phases]
        return dataclasses.replace(self, phases=phases)


def estimate_cycle(measurement: Measurement) -> Cycle:
    """Return the cycle of `measurement`. The intensities decide whether anything beats, since they need no model."""
    features = measurement.split_by_plane(measurement.features)
    rate = fit_rate(features, frame_interval_s=1)
    rejection_reason = _get_rejection_reason(measurement)
    trusted = not rejection_reason
    if rate.beats and min(measurement.frame_counts) < max(MIN_FRAME_COUNT / 2, 0.8 * rate.period_frames):
        shortest_plane = np.argmin(measurement.frame_counts)
        note = f"plane {shortest_plane} is shorter than a beat, so the planes cannot be synchronised"
        chamber = ChamberCycle(rate, note)
        return Cycle((chamber, chamber), trusted=trusted)
    if rate.beats and trusted:
        return _estimate_segmented_cycle(measurement, features, rate.period_frames)
    chamber = ChamberCycle(rate, join_notes(rate.note, rejection_reason))
    phases = synchronise_signals(features, rate.period_frames) if rate.beats else []
    return Cycle((chamber, chamber), rate.period_frames, phases, trusted)


def build_cycle_labels(measurement: Measurement, cycle: Cycle) -> np.ndarray:
    """Return `(16, z, y, x)` cropped labels of `measurement`: each plane's nearest frame to each phase of `cycle`."""
    target_phases = np.arange(CYCLE_FRAME_COUNT)[:, None] / CYCLE_FRAME_COUNT
    planes = []
    for movie, phases in zip(measurement.get_segmentation().labels, cycle.phases, strict=True):
        phase_distances = np.abs((phases[None] - target_phases + 0.5) % 1 - 0.5)
        planes.append(movie[phase_distances.argmin(axis=1)])
    return np.stack(planes, axis=1)


def join_notes(*notes: str) -> str:
    """Join the non-empty `notes` with semicolons."""
    return "; ".join(note for note in notes if note)


def _get_rejection_reason(measurement: Measurement) -> str:
    """Return why `measurement` has no usable segmentation, or an empty string if it has one."""
    segmentation = measurement.segmentation
    if segmentation is None:
        return "rate only: it is that of the scene as a whole"
    if measurement.background_level > _MAX_BACKGROUND_LEVEL:
        return "the images are not of a fluorescent wall on a dark background, so the model cannot measure them"
    if segmentation.outline_pixel_count == 0:
        return "the model found no chamber"
    if segmentation.wall_pixel_count <= _MIN_WALL_FRACTION * segmentation.outline_pixel_count:
        return "what the model found is not enclosed by a bright wall"
    return ""


def _estimate_segmented_cycle(measurement: Measurement, features: list[np.ndarray], scene_period: float) -> Cycle:
    """Return the cycle of `measurement` from its chambers' areas, using `scene_period` if neither of them beats."""
    areas = measurement.split_by_plane(measurement.get_segmentation().areas_px)
    chamber_indices = range(len(CHAMBERS))
    rates = [_fit_chamber_rate([plane[:, index] for plane in areas]) for index in chamber_indices]
    periods = [rate.period_frames for rate in rates if rate.beats] or [scene_period]
    if max(periods) < (1 + _PERIOD_TOLERANCE) * min(periods):
        joint_rate = fit_rate(areas, frame_interval_s=1)
        period = periods[0]
        if joint_rate.beats:
            period = joint_rate.period_frames
            rates = [joint_rate if rate.beats else rate for rate in rates]
        chamber_phases = [_synchronise_planes(features, areas, period)] * len(CHAMBERS)
    else:
        # Each chamber is synchronised by its areas alone, because the other's rate would disturb the intensities.
        period = max(periods)
        chamber_phases = []
        for index in chamber_indices:
            chamber_areas = [plane * np.eye(len(CHAMBERS))[[index]] for plane in areas]
            chamber_phases.append(_synchronise_planes(chamber_areas, chamber_areas, periods[index]))
    atrium, ventricle = (
        _build_chamber_cycle(measurement, index, rates[index], chamber_phases[index]) for index in chamber_indices
    )
    return Cycle((atrium, ventricle), period, chamber_phases[int(np.argmax(periods))], trusted=True)


def _fit_chamber_rate(areas: list[np.ndarray]) -> Rate:
    """Return the rate of one chamber from each plane's `(t,)` `areas`, unless they vary too little."""
    rate = fit_rate(areas, frame_interval_s=1)
    variation = sum(np.std(plane) for plane in areas) / max(sum(np.mean(plane) for plane in areas), 1)
    return rate if rate.beats and variation > _MIN_AREA_VARIATION else Rate(note="this chamber does not beat")


def _synchronise_planes(signals: list[np.ndarray], areas: list[np.ndarray], period: float) -> list[np.ndarray]:
    """Return each plane's phases from `signals` and `areas`, with phase 0 at the end of atrial filling."""
    phases = synchronise_signals(signals, period, areas)
    volumes = sum(map(fold_beats, areas, phases))
    atrium, ventricle = (volumes / np.maximum(np.mean(volumes, axis=0, keepdims=True), 1)).T
    origin = np.argmax(atrium - ventricle) / PHASE_COUNT  # This is the paper's φ, computed for the entire heart.
    return [plane_phases - origin - np.floor(plane_phases[0] - origin) for plane_phases in phases]


def _build_chamber_cycle(
    measurement: Measurement, chamber_index: int, rate: Rate, phases: list[np.ndarray]
) -> ChamberCycle:
    """Average the chamber at `chamber_index` over its beats by `phases`, and check that it has a volume."""

    def fold_planes(values: np.ndarray) -> np.ndarray:
        planes = measurement.split_by_plane(values[:, chamber_index])
        return np.column_stack(list(map(fold_beats, planes, phases))).clip(0)

    segmentation = measurement.get_segmentation()
    areas = fold_planes(segmentation.areas_px)
    total_area = segmentation.areas_px.sum() * PHASE_COUNT / np.mean(measurement.frame_counts)
    if areas.sum() < _MIN_CHAMBER_AREA_FRACTION * total_area:
        return ChamberCycle(Rate(), "the model did not find this chamber")
    coverage_notes = list(_iter_coverage_notes(areas, fold_planes(segmentation.border_lengths_px)))
    return ChamberCycle(rate, join_notes(rate.note, *coverage_notes), areas, phases, is_complete=not coverage_notes)


def _iter_coverage_notes(areas: np.ndarray, border_lengths: np.ndarray) -> Iterator[str]:
    """Yield each reason why a chamber with these `(phases, z)` `areas` and `border_lengths` has no volume."""
    if areas.shape[1] < _MIN_VOLUME_PLANES:
        yield f"a volume needs at least {_MIN_VOLUME_PLANES} planes through the heart"
        return
    for name, plane in (("first", 0), ("last", -1)):
        if areas[:, plane].max() > _MAX_END_AREA_FRACTION * areas.max():
            yield f"the stack ends inside this chamber, at its {name} plane"
    if border_lengths.max() > _MAX_RELATIVE_BORDER_LENGTH * np.sqrt(areas.max()):
        yield "this chamber reaches past the edge of the image"
