"""Caveats on the detections, the images and the design of a study."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cytojax.assays.common.design import StudyDesign
from cytojax.assays.spots.candidates import Candidates, is_spike
from cytojax.assays.spots.scale import Scale
from cytojax.assays.spots.settings import PAPER_SPOT_SIZE_PX, Settings

_FULL_SCALE_VALUES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_MAX_SILENT_SATURATED_FRACTION = 0.01
_MAX_PIXEL_SIZE_RATIO = 1.02
_MIN_MEDIAN_RESPONSE_RATIO = 1.4
_MAX_MEDIAN_NEIGHBOUR_RATIO = 0.79  # That of a Gaussian whose full width at half maximum is 6 pixels.


class PeakDiagnostics(NamedTuple):
    """Statistics of one sample's peaks above the threshold."""

    dropped_spike_count: int
    """The number of spikes that count as camera faults."""
    response_ratios: np.ndarray
    """The response of each peak that is not a spike, divided by the threshold."""
    neighbour_ratios: np.ndarray
    """The `neighbour_ratio` of those peaks, except the brightest, which may be saturated."""


def compute_peak_diagnostics(candidates: Candidates, scale: Scale) -> PeakDiagnostics:
    """Return the statistics of the peaks of `candidates` that pass the threshold of `scale`."""
    peaks = candidates.peaks[candidates.peaks["response"] > scale.min_response]
    spike_mask = is_spike(peaks)
    is_unsaturated = peaks["intensity"] < peaks["intensity"].max(initial=-np.inf)
    return PeakDiagnostics(
        dropped_spike_count=int(spike_mask.sum()) if scale.drop_spikes else 0,
        response_ratios=peaks["response"][~spike_mask] / scale.min_response,
        neighbour_ratios=peaks["neighbour_ratio"][~spike_mask & is_unsaturated],
    )


def describe_detections(diagnostics: Sequence[PeakDiagnostics], settings: Settings) -> Iterator[str]:
    """Yield a note for each sign in the samples' `diagnostics` that `settings` do not suit the images."""
    response_ratios = np.concatenate([sample.response_ratios for sample in diagnostics])
    neighbour_ratios = np.concatenate([sample.neighbour_ratios for sample in diagnostics])
    spike_count = sum(sample.dropped_spike_count for sample in diagnostics)
    if len(response_ratios) == 0:
        yield "No spot passed the threshold. If the spots are over 5 pixels wide, give their width as --spot-size-px."
    if spike_count:
        yield f"{spike_count} single bright pixels were excluded as camera faults."
    if len(response_ratios) and np.median(response_ratios) < _MIN_MEDIAN_RESPONSE_RATIO:
        yield "Most spots are barely above the threshold, so some may be noise and others missed. Check the overlays."
    if len(neighbour_ratios) and np.median(neighbour_ratios) > _MAX_MEDIAN_NEIGHBOUR_RATIO:
        suggested_size_px = 2 * PAPER_SPOT_SIZE_PX * settings.shrink
        yield f"The spots are wider than the filters. Try --spot-size-px {suggested_size_px:g} or more."


def describe_images(spots: pd.DataFrame, counts: pd.DataFrame) -> Iterator[str]:
    """Yield a note if `spots` are saturated, and if the samples in `counts` differ in pixel type or size."""
    max_intensity = spots["peak_intensity"].max()
    saturated_count = spots["peak_intensity"].eq(max_intensity).sum()
    if max_intensity in _FULL_SCALE_VALUES and saturated_count > max(1, _MAX_SILENT_SATURATED_FRACTION * len(spots)):
        yield f"{saturated_count} spots are saturated at {max_intensity:.0f}, so their contrast is underestimated."
    if counts["pixel_type"].nunique() > 1:
        pixel_types = ", ".join(counts["pixel_type"].unique())
        yield f"The images have different pixel types ({pixel_types}). Each has a separate threshold and is a batch."
    if counts["pixel_size_um"].max() > _MAX_PIXEL_SIZE_RATIO * counts["pixel_size_um"].min():
        yield "The images have different pixel sizes. Features are in pixels, so they differ for that reason too."


def describe_design(design: StudyDesign) -> Iterator[str]:
    """Yield a note for each property of `design` that limits the comparisons."""
    assigned = design.table[design.table["condition"] != ""]
    if design.control is None:
        if assigned["condition"].nunique() > 1:
            yield "No condition was classified. Name the control with --control."
        return
    if unassigned_count := len(design.table) - len(assigned):
        yield f"{unassigned_count} samples have no condition. They were measured, but not compared."
    if assigned["subject"].eq(assigned["file"]).all():
        yield "Each file counts as a subject. If an animal or a culture has several files, add a subject column."
    if repeated_count := assigned.groupby("subject")["condition"].nunique().gt(1).sum():
        yield f"{repeated_count} subjects appear in more than one condition, and are treated as repeated measures."
