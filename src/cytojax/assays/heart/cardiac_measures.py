"""Measures of cardiac function and rhythm, in voxels and frames.

Throughout, `areas` is one chamber's `(phases, z)` mean cycle, and `traces` has a `(t,)` array for each plane.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from cytojax.assays.heart.cycle import Cycle
from cytojax.assays.heart.phases import PHASE_COUNT, find_contraction_times, fold_beats

_MAX_SUBSETS = 4
_MIN_PLANES_PER_SUBSET = 3
_PLANE_STRIDES = (1, 2, 4, 8)
_MIN_BEAT_COUNT = 4
_MIN_RELATIVE_SECTION_AREA = 0.6


class VolumeMeasures(NamedTuple):
    """The extremes of a chamber's volume over the cycle."""

    edv: float
    """The end-diastolic volume, which is the maximum, in voxels."""
    esv: float
    """The end-systolic volume, which is the minimum, in voxels."""
    stroke_volume: float
    """Their difference, in voxels."""
    ejection_fraction: float
    """The stroke volume as a fraction of `edv`."""


class StrideErrors(NamedTuple):
    """The effect of using only every nth plane, over all choices of the first plane."""

    stride: int
    """The interval between the planes used."""
    ejection_fraction: float
    """The mean ejection fraction."""
    max_ejection_error: float
    """The largest absolute difference from the ejection fraction of all planes."""
    max_edv_error: float
    """The largest relative difference from the end-diastolic volume of all planes."""


def compute_volume_measures(areas: np.ndarray) -> VolumeMeasures:
    """Return the extremes of the sum of `areas` over the planes."""
    volumes = areas.sum(axis=1)
    edv = volumes.max()
    esv = volumes.min()
    return VolumeMeasures(edv, esv, edv - esv, 1 - esv / edv if edv else np.nan)


def estimate_volume_margins(areas: np.ndarray) -> VolumeMeasures:
    """Return the half-width of each measure's 95% interval, from interleaved subsets of the planes of `areas`."""
    subset_count = min(_MAX_SUBSETS, int(areas.any(axis=0).sum()) // _MIN_PLANES_PER_SUBSET)
    if subset_count < 2:
        return VolumeMeasures(np.nan, np.nan, np.nan, np.nan)
    standard_errors = stats.sem(_measure_plane_subsets(areas, subset_count))
    return VolumeMeasures(*stats.t.ppf(0.975, subset_count - 1) * standard_errors)


def iter_stride_errors(areas: np.ndarray) -> Iterator[StrideErrors]:
    """Yield the errors at a stride of 1, and at each larger one that leaves two planes of `areas` in the chamber."""
    reference = compute_volume_measures(areas)
    occupied_plane_count = np.count_nonzero(areas.max(axis=0))
    for stride in _PLANE_STRIDES:
        if stride == 1 or occupied_plane_count >= 2 * stride:
            edvs, _, _, ejection_fractions = np.transpose(_measure_plane_subsets(areas, stride))
            yield StrideErrors(
                stride=stride,
                ejection_fraction=ejection_fractions.mean(),
                max_ejection_error=np.abs(ejection_fractions - reference.ejection_fraction).max(),
                max_edv_error=np.abs(edvs / reference.edv - 1).max(),
            )


def _measure_plane_subsets(areas: np.ndarray, stride: int) -> list[VolumeMeasures]:
    """Return the measures from every `stride`-th plane of `areas`, for each choice of the first plane."""
    return [compute_volume_measures(stride * areas[:, first::stride]) for first in range(stride)]


def compute_planewise_ejection_fraction(area_traces: Sequence[np.ndarray]) -> float:
    """Return the paper's ejection fraction, which sums the extremes of each of `area_traces` separately."""
    return 1 - sum(trace.min() for trace in area_traces) / sum(trace.max() for trace in area_traces)


def compute_width_ratio(areas: np.ndarray, width_traces: Sequence[np.ndarray], phases: Sequence[np.ndarray]) -> float:
    """Return the minimum over the maximum of the mean cycle of `width_traces`, in the largest section of `areas`."""
    plane = areas.mean(axis=0).argmax()
    widths = fold_beats(width_traces[plane], phases[plane]).clip(0)
    return widths.min() / widths.max()


def compute_beat_variability(areas: np.ndarray, area_traces: Sequence[np.ndarray], period: float) -> float:
    """Return the coefficient of variation of the beat durations in the larger `area_traces`; NaN if they are few."""
    mean_areas = areas.mean(axis=0)
    large_planes = np.flatnonzero(mean_areas > _MIN_RELATIVE_SECTION_AREA * mean_areas.max()).tolist()
    durations = np.concatenate([np.diff(find_contraction_times(area_traces[plane], period)) for plane in large_planes])
    return durations.std(ddof=1) / durations.mean() if len(durations) >= _MIN_BEAT_COUNT else np.nan


def compute_conduction_ratio(cycle: Cycle) -> float:
    """Return the number of atrial beats for each ventricular beat of `cycle`."""
    atrium, ventricle = cycle.chambers
    return ventricle.rate.period_frames / atrium.rate.period_frames


def compute_av_delay_frames(cycle: Cycle) -> float:
    """Return the time from the atrial to the ventricular contraction of `cycle`; NaN unless they share one rate."""
    atrium, ventricle = cycle.chambers
    if compute_conduction_ratio(cycle) != 1 or atrium.areas is None or ventricle.areas is None:
        return np.nan
    # The cycle is repeated, so that a contraction that spans its end is found too.
    atrial_times, ventricular_times = (
        find_contraction_times(np.tile(areas.sum(axis=1), 3), PHASE_COUNT) for areas in (atrium.areas, ventricle.areas)
    )
    if len(atrial_times) == 0 or len(ventricular_times) == 0:
        return np.nan
    return (ventricular_times[0] - atrial_times[0]) / PHASE_COUNT % 1 * atrium.rate.period_frames
