"""Convert the labels of a movie to the inputs of the pattern network: transition histograms on a grid of windows."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from cytojax import ops
from cytojax.assays.axons.labels import AXON, FRAGMENT, IGNORE, SWELLING

WINDOW_SIDE_PX = 32
CELL_PX = 8
"""The stride of the windows. Each window is centred on one square cell of this side, to which its result applies."""
MIN_FRAME_COUNT = 5
_START_FRAME_COUNT = 3
_END_FRAME_COUNT = 2
_MOTION_TOLERANCE_PX = 2
_TILE_PX = 256
_HALO_PX = 16


def select_even_frames(frames: np.ndarray, step_count: int) -> np.ndarray:
    """Return the nearest of the sorted indices `frames` to each of `step_count + 1` evenly spaced times.

    The number of pixels that change between two frames depends on their interval, so all movies get the same count.
    """
    times = np.linspace(frames[0], frames[-1], step_count + 1)
    midpoints = (frames[1:] + frames[:-1]) / 2
    return frames[np.searchsorted(midpoints, times)]


def compute_fragmentation_mask(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the axon pixels that degenerate during a movie.

    Edges flicker and axons move slightly, so neither a change that is reversed nor a shift of two pixels counts.

    Args:
        labels: The `(t, y, x)` labels of an aligned movie.

    Returns:
        Two `(y, x)` boolean masks: the pixels that are axon or swelling at the start, and those of them that are
        background or fragment at the end.
    """
    start_labels = labels[:_START_FRAME_COUNT]
    end_labels = labels[-_END_FRAME_COUNT:]
    intact_frame_count = ((start_labels == AXON) | (start_labels == SWELLING)).sum(axis=0)
    is_intact_at_start = intact_frame_count > _START_FRAME_COUNT // 2
    is_intact_at_end = ((end_labels == AXON) | (end_labels == SWELLING)).any(axis=0)
    has_survived = ndimage.maximum_filter(is_intact_at_end, 2 * _MOTION_TOLERANCE_PX + 1)
    is_fragment = (end_labels == FRAGMENT).all(axis=0)
    return is_intact_at_start, is_intact_at_start & (~has_survived | is_fragment)


def sum_cells(values: np.ndarray) -> np.ndarray:
    """Sum an array over each cell of the window grid.

    Args:
        values: `(y, x, ...)` booleans or integers.

    Returns:
        `(ceil(y / 8), ceil(x / 8), ...)` int32 sums.
    """
    for axis in (0, 1):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], CELL_PX), axis, np.int32)
    return values


def iter_window_histograms(
    labels: np.ndarray, cell_mask: np.ndarray
) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], np.ndarray]]:
    """Compute the histograms of selected windows, in tiles of one shape so that all movies share a compiled program.

    Args:
        labels: `(t, y, x)` labels.
        cell_mask: Booleans in the shape of the window grid, which select the windows.

    Yields:
        For each tile with `n` selected cells, their rows and columns in the grid, and `(n, t - 1, 16)` histograms.
    """
    tile_cells = _TILE_PX // CELL_PX
    halo_cells = _HALO_PX // CELL_PX
    for tile_row, tile_column in np.ndindex(*(math.ceil(length / tile_cells) for length in cell_mask.shape)):
        first_row = tile_row * tile_cells
        first_column = tile_column * tile_cells
        rows, columns = np.nonzero(
            cell_mask[first_row : first_row + tile_cells, first_column : first_column + tile_cells]
        )
        if len(rows):
            tile = _extract_tile(labels, first_row * CELL_PX - _HALO_PX, first_column * CELL_PX - _HALO_PX)
            histograms = np.asarray(ops.transition_histograms(tile, window=WINDOW_SIDE_PX, stride=CELL_PX))
            yield (first_row + rows, first_column + columns), histograms[rows + halo_cells, columns + halo_cells]


def _extract_tile(labels: np.ndarray, top: int, left: int) -> np.ndarray:
    """Return the tile with its halo that starts at `top` and `left`, with `IGNORE` where it lies outside `labels`."""
    side = _TILE_PX + 2 * _HALO_PX
    inside = labels[:, max(top, 0) : top + side, max(left, 0) : left + side].astype(np.uint8)
    top_padding = max(-top, 0)
    left_padding = max(-left, 0)
    padding = [
        (0, 0),
        (top_padding, side - top_padding - inside.shape[1]),
        (left_padding, side - left_padding - inside.shape[2]),
    ]
    return np.pad(inside, padding, constant_values=IGNORE)
