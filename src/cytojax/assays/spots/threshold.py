"""Estimate the MSC threshold, T2, from a histogram of peak responses.

Noise produces dark peaks about as often as bright ones, so the dark peaks give the noise floor. Above it, the threshold
is set at the lowest density of peaks, a little below the typical spot. A two-class split of the bright peaks, such as
Otsu's, would divide a single clean population in half.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from cytojax.assays.spots.candidates import Candidates, is_spike
from cytojax.assays.spots.settings import NORMALISED_SPAN

_BINS_PER_OCTAVE = 16
BIN_EDGES = 2.0 ** (np.arange(-12 * _BINS_PER_OCTAVE, 12 * _BINS_PER_OCTAVE + 1) / _BINS_PER_OCTAVE)
"""The edges of the logarithmic bins of the response, on the 0-255 scale."""

_BASE_NCC = 0.4  # The paper's T1. A peak's NCC excess is measured from it.
_MIN_FAINT_POPULATION_NCC = 0.58
# Photon noise is skewed, so each dark peak accounts for several bright noise peaks, in a slightly higher bin.
_NOISE_COUNT_RATIO = 4
_NOISE_BIN_SHIFT = 2


class PeakHistogram(NamedTuple):
    """Sums over the peaks in each bin of `BIN_EDGES`, excluding spikes."""

    bright_counts: np.ndarray
    """The number of bright peaks."""
    ncc_excess_sums: np.ndarray
    """The sum of their NCC above `_BASE_NCC`."""
    neighbour_ratio_sums: np.ndarray
    """The sum of their `neighbour_ratio`."""
    dark_counts: np.ndarray
    """The number of dark peaks."""


def compute_histogram(candidates: Candidates, intensity_span: float) -> PeakHistogram:
    """Return the histogram of one sample's `candidates`, with `intensity_span` grey levels mapped to 0-255."""

    def sum_by_bin(responses: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        bins = np.searchsorted(BIN_EDGES[1:-1], responses.astype(float) * (NORMALISED_SPAN / intensity_span))
        return np.bincount(bins, weights, len(BIN_EDGES) - 1)

    peaks = candidates.peaks[~is_spike(candidates.peaks)]
    return PeakHistogram(
        bright_counts=sum_by_bin(peaks["response"]),
        ncc_excess_sums=sum_by_bin(peaks["response"], np.maximum(peaks["ncc"] - _BASE_NCC, 1e-3)),
        neighbour_ratio_sums=sum_by_bin(peaks["response"], peaks["neighbour_ratio"].clip(0, 1)),
        dark_counts=sum_by_bin(candidates.dark_responses),
    )


def sum_histograms(histograms: Iterable[PeakHistogram]) -> PeakHistogram:
    """Return the float64 sum of `histograms`."""
    total = np.zeros((len(PeakHistogram._fields), len(BIN_EDGES) - 1))
    for histogram in histograms:
        total += histogram
    return PeakHistogram._make(total)


def compute_tail_counts(counts: np.ndarray) -> np.ndarray:
    """Return, for each bin, the sum of `counts` in that bin and all higher ones."""
    return np.cumsum(counts[::-1])[::-1]


def estimate_threshold(histogram: PeakHistogram, *, min_threshold: float = 0) -> float:
    """Return T2 on the 0-255 scale, at least `min_threshold`. It exceeds every peak if `histogram` holds only noise."""
    floor_bin = _find_noise_floor(histogram, int(np.searchsorted(BIN_EDGES, min_threshold)))
    if not histogram.bright_counts[floor_bin:].any():
        return float(BIN_EDGES[min(floor_bin, len(BIN_EDGES) - 1)])
    typical_bin = _find_typical_bin(histogram, floor_bin)
    first_bin = max(floor_bin, typical_bin - 2 * _BINS_PER_OCTAVE)
    last_bin = max(floor_bin, typical_bin - _BINS_PER_OCTAVE)
    bins = np.arange(first_bin, last_bin + 1)
    density = gaussian_filter1d(histogram.bright_counts.astype(float), 2)
    # The constant terms and the weighting by response favour the lower of two almost empty valleys.
    costs = (density[bins] + 0.02 + 5e-4 * histogram.bright_counts[first_bin:].sum()) * BIN_EDGES[bins]
    threshold_bin = int(bins[np.argmin(costs)])
    return float(BIN_EDGES[_lower_for_faint_population(histogram, floor_bin, threshold_bin)])


def _find_noise_floor(histogram: PeakHistogram, min_bin: int) -> int:
    """Return the bin, from `min_bin` up, above which bright peaks most exceed the count expected from noise.

    If that excess is not significant, the floor is half an octave above the strongest noise.
    """
    bright_tail = compute_tail_counts(histogram.bright_counts)
    shifted_dark_counts = np.pad(histogram.dark_counts[:-_NOISE_BIN_SHIFT], (_NOISE_BIN_SHIFT, 0))
    noise_tail = _NOISE_COUNT_RATIO * compute_tail_counts(shifted_dark_counts)
    excess = bright_tail - noise_tail
    max_excess_bin = max(min_bin, int(np.argmax(excess)))
    floor_bin = min(_skip_shot_noise(histogram, max_excess_bin), len(excess) - 1)
    variance = bright_tail[floor_bin] + _NOISE_COUNT_RATIO * (noise_tail[floor_bin] + _NOISE_COUNT_RATIO)
    if excess[floor_bin] >= 1.5 * np.sqrt(variance):
        return floor_bin

    margin = _BINS_PER_OCTAVE // 2
    if floor_bin > max_excess_bin:  # Shot noise extends up to `floor_bin`.
        floor_bin += margin
    dark_bins = np.flatnonzero(histogram.dark_counts)
    if dark_bins.size:
        floor_bin = max(floor_bin, int(dark_bins[-1]) + 1 + margin)
    return _skip_shot_noise(histogram, floor_bin)


def _skip_shot_noise(histogram: PeakHistogram, floor_bin: int) -> int:
    """Return `floor_bin`, raised above any shot noise.

    At low photon counts, noise has a bright tail and no dark one. Its peaks are narrow and have a low NCC, and their
    number falls steeply with the response.
    """
    counts = histogram.bright_counts
    while counts[floor_bin:].any():
        cumulative_counts = np.cumsum(counts[floor_bin:])
        # Starting at the 10th percentile ignores isolated weak peaks.
        start_bin = floor_bin + int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 10))
        band = slice(start_bin, start_bin + _BINS_PER_OCTAVE // 2)
        band_count = counts[band].sum()
        mean_ncc = _BASE_NCC + histogram.ncc_excess_sums[band].sum() / band_count
        mean_neighbour_ratio = histogram.neighbour_ratio_sums[band].sum() / band_count
        has_noise_shape = (mean_ncc < 0.64 and mean_neighbour_ratio < 0.4) or (mean_ncc < 0.5 and band_count < 10)
        octave_end = start_bin + _BINS_PER_OCTAVE
        next_band_count = counts[octave_end : octave_end + _BINS_PER_OCTAVE // 2].sum()
        falls_steeply = next_band_count <= counts[start_bin:octave_end].sum() / 5
        if not (has_noise_shape and falls_steeply):
            break
        floor_bin = start_bin + _BINS_PER_OCTAVE // 4
    return floor_bin


def _find_typical_bin(histogram: PeakHistogram, floor_bin: int) -> int:
    """Return the median bin above `floor_bin`, with peaks weighted by their NCC excess and their response."""

    def find_quantile_bin(weights: np.ndarray, quantile: float) -> int:
        return floor_bin + int(np.searchsorted(np.cumsum(weights), quantile * weights.sum()))

    ncc_weights = histogram.ncc_excess_sums[floor_bin:]
    response_cap = BIN_EDGES[find_quantile_bin(ncc_weights, 0.8)]  # It keeps a few bright aggregates from dominating.
    return find_quantile_bin(ncc_weights * np.minimum(BIN_EDGES[floor_bin:-1], response_cap), 0.5)


def _lower_for_faint_population(histogram: PeakHistogram, floor_bin: int, threshold_bin: int) -> int:
    """Return the valley below a second population of spots, such as a dim control has, or else `threshold_bin`."""
    start_bin = max(0, floor_bin - _BINS_PER_OCTAVE // 4)
    window = np.ones(_BINS_PER_OCTAVE // 2 + 1)
    window_counts = np.convolve(histogram.bright_counts, window, "same")[start_bin : threshold_bin + 1]
    valley_counts = np.minimum.accumulate(window_counts)
    # The excess over three times the preceding valley, in standard errors.
    z_scores = (window_counts - 3 * valley_counts) / np.sqrt(window_counts + 9 * valley_counts + 1)
    mode_index = int(np.argmax(z_scores))
    valley_bin = max(floor_bin, start_bin + int(np.argmin(window_counts[: mode_index + 1])))
    faint_bins = slice(valley_bin, threshold_bin)
    min_ncc_excess_sum = (_MIN_FAINT_POPULATION_NCC - _BASE_NCC) * histogram.bright_counts[faint_bins].sum()
    has_spot_shape = histogram.ncc_excess_sums[faint_bins].sum() > min_ncc_excess_sum
    return valley_bin if z_scores[mode_index] > 2 and has_spot_shape else threshold_bin
