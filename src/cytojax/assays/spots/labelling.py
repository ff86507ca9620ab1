"""Group candidate pixels into spots, by connected-component labelling of their runs."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cytojax.assays.spots.candidates import Candidates, is_spike

_INDEX_MARGIN = 4  # It keeps the end of one row or section from being adjacent to the start of the next.


class LabelledSpots(NamedTuple):
    """The spots of one sample, in the structured arrays of `Candidates`."""

    peaks: np.ndarray
    """The strongest peak of each spot."""
    pixels: np.ndarray
    """The pixels of all spots, in C order."""
    spot_indices: np.ndarray
    """For each of `pixels`, the index of its spot in `peaks`."""


def label_spots(candidates: Candidates, min_response: float, *, drop_spikes: bool) -> LabelledSpots:
    """Label the 8-connected regions above a threshold, and merge those whose peaks have the same sub-pixel maximum.

    Args:
        candidates: The candidates of one sample.
        min_response: T2, in the image's grey levels.
        drop_spikes: Whether to discard a region whose strongest peak is one pixel wide.

    Returns:
        The spots, ordered by their first pixel.
    """
    pixels = candidates.pixels.compress(candidates.pixels["response"] > min_response)
    peaks = candidates.peaks.compress(candidates.peaks["response"] > min_response)
    if len(peaks) == 0:
        return LabelledSpots(peaks, pixels[:0], np.zeros(0, int))
    row_count = int(pixels["y"].max()) + _INDEX_MARGIN
    row_stride = int(pixels["x"].max()) + _INDEX_MARGIN

    def flatten_coordinates(section: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        return (section.astype(np.int64) * row_count + y) * row_stride + x

    pixel_indices = flatten_coordinates(pixels["section"], pixels["y"], pixels["x"])
    run_bounds = np.concatenate([[0], np.flatnonzero(np.diff(pixel_indices) > 1) + 1, [len(pixel_indices)]])
    run_starts = pixel_indices[run_bounds[:-1]]
    run_ends = pixel_indices[run_bounds[1:] - 1]
    run_regions = _label_runs(run_starts, run_ends, row_stride)

    # Noise can split a wide spot into regions whose peaks have the same sub-pixel maximum.
    peak_runs = np.searchsorted(run_ends, flatten_coordinates(peaks["section"], peaks["y"], peaks["x"]))
    maximum_indices = flatten_coordinates(
        peaks["section"], np.rint(peaks["subpixel_y"]).astype(int), np.rint(peaks["subpixel_x"]).astype(int)
    )
    run_regions = _merge_regions(run_regions, peak_runs, maximum_indices)

    region_count = run_regions.max() + 1
    strongest_peaks, is_spot = _find_strongest_peaks(peaks["response"], run_regions[peak_runs], region_count)
    if drop_spikes:
        is_spot &= ~is_spike(peaks)[strongest_peaks]
    region_spot_indices = np.where(is_spot, np.cumsum(is_spot) - 1, -1)
    spot_indices = np.repeat(region_spot_indices[run_regions], np.diff(run_bounds))
    is_in_spot = spot_indices >= 0
    return LabelledSpots(peaks.take(strongest_peaks[is_spot]), pixels.compress(is_in_spot), spot_indices[is_in_spot])


def _label_runs(run_starts: np.ndarray, run_ends: np.ndarray, row_stride: int) -> np.ndarray:
    """Return the 8-connected region of each run of pixels, given by the flat indices `run_starts` and `run_ends`."""
    # Each run touches a contiguous range of the runs in the next row.
    first_neighbours = np.searchsorted(run_ends, run_starts + row_stride - 1)
    neighbour_counts = np.searchsorted(run_starts, run_ends + row_stride + 2) - first_neighbours
    row_pointers = np.concatenate([[0], np.cumsum(neighbour_counts)])
    neighbours = np.arange(row_pointers[-1]) + np.repeat(first_neighbours - row_pointers[:-1], neighbour_counts)
    graph = sparse.csr_array((np.ones(len(neighbours)), neighbours, row_pointers), shape=(len(run_starts),) * 2)
    _, run_regions = sparse.csgraph.connected_components(graph, directed=False)
    return run_regions


def _merge_regions(run_regions: np.ndarray, peak_runs: np.ndarray, maximum_indices: np.ndarray) -> np.ndarray:
    """Return `run_regions` after merging the regions of any peaks that have equal `maximum_indices`."""
    order = np.argsort(maximum_indices, kind="stable")
    duplicates = np.flatnonzero(np.diff(maximum_indices[order]) == 0)
    if duplicates.size == 0:
        return run_regions
    edges = (run_regions[peak_runs[order[duplicates]]], run_regions[peak_runs[order[duplicates + 1]]])
    graph = sparse.csr_array((np.ones(len(duplicates)), edges), shape=(run_regions.max() + 1,) * 2)
    _, merged_regions = sparse.csgraph.connected_components(graph, directed=False)
    return merged_regions[run_regions]


def _find_strongest_peaks(
    responses: np.ndarray, peak_regions: np.ndarray, region_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the last maximum of `responses` in each region, and a mask of the regions with a peak."""
    max_responses = np.zeros(region_count, np.float32)
    np.maximum.at(max_responses, peak_regions, responses)
    maxima = np.flatnonzero(responses == max_responses[peak_regions])
    strongest_peaks = np.zeros(region_count, int)
    np.maximum.at(strongest_peaks, peak_regions[maxima], maxima)
    return strongest_peaks, max_responses > 0
