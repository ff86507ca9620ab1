"""Estimate one intensity scale and threshold for a set of samples, blind to their conditions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from cytojax.assays.spots.candidates import Candidates, is_spike
from cytojax.assays.spots.labelling import LabelledSpots, label_spots
from cytojax.assays.spots.settings import NORMALISED_SPAN, Settings
from cytojax.assays.spots.threshold import compute_histogram, estimate_threshold, sum_histograms

_SPAN_SAMPLE_QUANTILE = 0.9
_MIN_RESOLVED_NEIGHBOUR_RATIO = 0.4  # Beside spots this wide, a single bright pixel can only be a camera fault.


@dataclass(frozen=True)
class Scale:
    """The detection parameters that all samples of one pixel type have in common. `run.json` records the fields."""

    intensity_span: float
    """The range of grey levels that maps to 0-255."""
    msc_threshold: float
    """T2, on the 0-255 scale."""
    drop_spikes: bool
    """Whether single bright pixels are camera faults. They may be spots if the image is undersampled."""

    @property
    def min_response(self) -> float:
        """T2 in grey levels."""
        return convert_to_grey_levels(self.msc_threshold, self.intensity_span)

    def select_spots(self, candidates: Candidates) -> LabelledSpots:
        """Return the spots among `candidates` that pass the threshold."""
        return label_spots(candidates, self.min_response, drop_spikes=self.drop_spikes)


def convert_to_grey_levels(value: float, intensity_span: float) -> float:
    """Convert `value` from the 0-255 scale to grey levels."""
    return value * intensity_span / NORMALISED_SPAN


def estimate_scale(iterate_samples: Callable[[], Iterable[Candidates]], pixel_type: str, settings: Settings) -> Scale:
    """Estimate whatever part of the scale the settings do not specify.

    Args:
        iterate_samples: Yields the candidates of each sample. It is called for each of up to three passes.
        pixel_type: The name of the dtype of all the samples.
        settings: May specify `intensity_span` and `msc_threshold`.

    Returns:
        The scale for all the samples.
    """
    intensity_span = settings.intensity_span or _estimate_intensity_span(iterate_samples())
    msc_threshold = settings.msc_threshold
    if msc_threshold is None:
        histogram = sum_histograms(compute_histogram(sample, intensity_span) for sample in iterate_samples())
        # Single photon counts on a black background have no dark counterpart, but their response is under 1 grey level.
        min_threshold = NORMALISED_SPAN / intensity_span if "int" in pixel_type else 0
        msc_threshold = estimate_threshold(histogram, min_threshold=min_threshold)
    min_response = convert_to_grey_levels(msc_threshold, intensity_span)
    return Scale(intensity_span, msc_threshold, _should_drop_spikes(iterate_samples(), min_response))


def _estimate_intensity_span(samples: Iterable[Candidates]) -> float:
    """Return the grey levels from the lowest background to the brightest peak of `samples`.

    Spikes and the brightest tenth of the samples are excluded, so that no hot pixel or debris sets the scale.
    """
    backgrounds = []
    max_intensities = []
    for sample in samples:
        peaks = sample.peaks[~is_spike(sample.peaks)]
        if len(peaks):
            backgrounds.append(float(np.median(peaks["background"])))
            max_intensities.append(float(peaks["intensity"].max()))
    if not backgrounds:
        return float(NORMALISED_SPAN)
    span = np.quantile(max_intensities, _SPAN_SAMPLE_QUANTILE, method="higher") - min(backgrounds)
    return float(span or NORMALISED_SPAN)


def _should_drop_spikes(samples: Iterable[Candidates], min_response: float) -> bool:
    """Return whether the other peaks above `min_response` are absent, or so wide that a spike cannot be a spot."""
    peak_arrays = (sample.peaks[sample.peaks["response"] > min_response] for sample in samples)
    ratios = np.concatenate([peaks["neighbour_ratio"][~is_spike(peaks)] for peaks in peak_arrays])
    return len(ratios) == 0 or bool(np.median(ratios) > _MIN_RESOLVED_NEIGHBOUR_RATIO)
