"""Blob detection by differences of Gaussians, which gives the cell diameter and the proposals for the network."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from cytojax.assays.apoptosis.kernels import compute_blob_peaks

FRAME_ALIGNMENT_PX = 128
"""Frames are padded to a multiple of this, so that frames of similar sizes share one compiled program."""

_MIN_BLOB_DIAMETER_PX = 5
_OCTAVE_COUNT = 5
_LEVELS_PER_OCTAVE = 4
_DIAMETER_PER_SIGMA = 3.05  # For a nucleus at its peak response. An isolated disc would give 2.83.
_MAX_SEARCH_RADIUS_PX = 256
_MIN_PYRAMID_RESPONSE = 0.004
_MIN_PROPOSAL_HEIGHT = 0.012
_DUPLICATE_WINDOW = 9


class Proposals(NamedTuple):
    """The candidate cells of one frame."""

    coordinates: np.ndarray
    """`(n, 2)` `y, x` in the pixels of the resized frame."""
    is_cell: np.ndarray
    """`(n,)` booleans: whether a blob is large and bright enough to be counted as a cell."""


def find_proposals(frame: np.ndarray, diameter_px: int, noise_height: float) -> Proposals:
    """Return the blobs of the normalised `frame` at 1 and 0.6 times `diameter_px` that exceed `noise_height`."""
    height, width = frame.shape
    padded = np.pad(frame, [(0, -length % FRAME_ALIGNMENT_PX) for length in frame.shape], "symmetric")
    # One row and one column of the padding are kept, because a cell on the border may peak on either side of it.
    small_peaks, large_peaks = np.asarray(compute_blob_peaks(padded, diameter_px))[
        :, : height // 2 + 1, : width // 2 + 1
    ]
    min_height = max(_MIN_PROPOSAL_HEIGHT, noise_height)
    cells = _find_peak_indices(large_peaks, 2 * min_height)
    if len(cells):
        cell_heights = large_peaks[tuple(cells.T)]
        cells = cells[cell_heights > 0.25 * np.median(cell_heights)]

    # Most cells also peak at the smaller diameter, and those duplicates are removed.
    has_cell = np.zeros(large_peaks.shape, bool)
    has_cell[tuple(cells.T)] = True
    is_near_cell = ndimage.maximum_filter(has_cell, _DUPLICATE_WINDOW)
    small_blobs = _find_peak_indices(small_peaks, min_height)
    small_blobs = small_blobs[~is_near_cell[tuple(small_blobs.T)]]
    coordinates = np.minimum(2.0 * np.concatenate([cells, small_blobs]) + 0.5, [height - 1, width - 1])
    return Proposals(coordinates, np.arange(len(coordinates)) < len(cells))


def _find_peak_indices(peaks: np.ndarray, min_height: float) -> np.ndarray:
    """Return the `(n, 2)` indices at which `peaks` exceeds `min_height`, with one index for each plateau."""
    is_peak = peaks > min_height
    is_peak[1:] &= peaks[:-1] != peaks[1:]
    is_peak[:, 1:] &= peaks[:, :-1] != peaks[:, 1:]
    return np.argwhere(is_peak)


def estimate_cell_diameter(frames: Iterable[np.ndarray]) -> float:
    """Return the typical diameter in pixels of the bright blobs in the normalised `frames`, or NaN if there are none.

    It is the mode of the blobs' diameters, weighted by their responses, so that neither the many faint specks inside
    nuclei nor the few colonies dominate.
    """
    diameters, weights = np.hstack([_measure_blobs(frame) for frame in frames])
    if len(diameters) == 0:
        return np.nan
    log2_diameters = np.log2(diameters)
    bin_edges = np.arange(2, 7.5, 0.05)
    density = ndimage.gaussian_filter1d(np.histogram(log2_diameters, bin_edges, weights=weights)[0], 5)
    is_near_mode = np.abs(log2_diameters - bin_edges[density.argmax()]) < 0.6
    return float(np.exp(np.average(np.log(diameters[is_near_mode]), weights=weights[is_near_mode])))


def _measure_blobs(frame: np.ndarray) -> np.ndarray:
    """Return the `(2, n)` diameters and weights of the maxima in a difference-of-Gaussians pyramid of `frame`."""
    frame = frame.astype(np.float32)
    base_sigma = _MIN_BLOB_DIAMETER_PX / _DIAMETER_PER_SIGMA
    sigmas = base_sigma * 2 ** (np.arange(-1.5, _LEVELS_PER_OCTAVE + 1) / _LEVELS_PER_OCTAVE)
    blobs = [np.zeros((2, 0))]
    for octave in range(_OCTAVE_COUNT):
        if min(frame.shape) < 8:
            break
        # Small cells are numerous, so the centre of a large frame is a sufficient sample of them.
        centres = [length // 2 for length in frame.shape]
        spans = [slice(max(0, centre - _MAX_SEARCH_RADIUS_PX), centre + _MAX_SEARCH_RADIUS_PX) for centre in centres]
        region = frame[tuple(spans)]
        responses = -np.diff([ndimage.gaussian_filter(region, sigma, truncate=3) for sigma in sigmas], axis=0)
        is_peak = (responses == ndimage.maximum_filter(responses, 3)) & (responses > _MIN_PYRAMID_RESPONSE)
        level, y, x = np.nonzero(is_peak[1:-1])
        # A parabola through the responses of three levels gives the fractional level.
        lower, peak, upper = (responses[level + offset, y, x] for offset in range(3))
        fractional_level = level + (upper - lower) / np.maximum(4 * peak - 2 * (upper + lower), 1e-9)
        diameters = _MIN_BLOB_DIAMETER_PX * 2 ** (octave + fractional_level / _LEVELS_PER_OCTAVE)
        blobs.append(np.array([diameters, peak**2 * diameters * frame.size / region.size]))
        frame = np.asarray(Image.fromarray(frame).reduce(2))
    return np.hstack(blobs)
