"""The movie quality measures of section 2.5 of the paper, their combined score, and the clustering of movies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.cluster import hierarchy
from scipy.spatial import KDTree

from cytojax.stats.validation import fit_standardiser

CLUSTERED_MEASURES = ["cells", "cell_distance", "noise", "signal_to_noise", "saturation", "fluctuation"]
_CLUSTER_COUNT = 2
_MIN_CLUSTERED_MOVIE_COUNT = 3


class FrameQuality(NamedTuple):
    """The quality measures of one frame. Intensities are normalised."""

    cell_distance: float
    """The median distance from a cell to its nearest neighbour, in cell diameters."""
    signal: float
    """The mean intensity at the cells' centres, above the background."""
    saturation: float
    """The fraction of pixels that are clipped at the maximum."""


class MovieQuality(NamedTuple):
    """The quality measures of a movie, which are columns of `quality.csv`. Intensities are normalised."""

    cells: float
    """The median number of cells in a frame."""
    cell_distance: float
    """The median distance from a cell to its nearest neighbour, in cell diameters."""
    noise: float
    """The standard deviation of the pixel noise."""
    signal_to_noise: float
    """The median brightness of the cells, divided by `noise`."""
    saturation: float
    """The median fraction of pixels that are clipped at the maximum."""
    fluctuation: float
    """The standard deviation of the cells' brightness over time, relative to its median."""
    score: float
    """The mean of five partial scores, from 0 for the most difficult movie to 1."""


def measure_frame_quality(frame: np.ndarray, cells: np.ndarray, cell_px: float) -> FrameQuality:
    """Measure the normalised `frame`, given the `(n, 2)` `y, x` of its `cells` and their diameter `cell_px`."""
    cell_distance = np.nan
    if len(cells) > 1:
        neighbour_distances, _ = KDTree(cells).query(cells, k=[2])  # The first neighbour is the cell itself.
        cell_distance = np.median(neighbour_distances) / cell_px
    signal = np.nan
    if len(cells):
        background = np.quantile(frame[::4, ::4], 0.05)
        signal = np.mean(ndimage.map_coordinates(frame, cells.T, order=0)) - background
    saturation = (np.count_nonzero(frame == frame.max()) - 1) / frame.size
    return FrameQuality(float(cell_distance), float(signal), float(saturation))


def summarise_quality(
    frame_qualities: Sequence[FrameQuality], cell_count: float, noise_std: float, cell_area_fraction: float
) -> MovieQuality:
    """Combine `frame_qualities` into a movie's. `cell_area_fraction` is the area of one cell over that of the frame."""
    frames = pd.DataFrame(frame_qualities)
    medians = frames.median()
    signal_to_noise = medians["signal"] / noise_std if noise_std else np.nan
    fluctuation = frames["signal"].std() / medians["signal"]
    # The paper does not give the ranges of its partial scores, so these are specific to cytojax.
    partial_scores = [
        _score_linearly(cell_count * cell_area_fraction, worst=1, best=0),
        _score_linearly(medians["cell_distance"], worst=0.8, best=2),
        _score_linearly(signal_to_noise, worst=2, best=15),
        _score_linearly(medians["saturation"], worst=0.05, best=0),
        _score_linearly(fluctuation, worst=0.3, best=0),
    ]
    return MovieQuality(
        cells=cell_count,
        cell_distance=medians["cell_distance"],
        noise=noise_std,
        signal_to_noise=signal_to_noise,
        saturation=medians["saturation"],
        fluctuation=fluctuation,
        score=np.nanmean(partial_scores),
    )


def _score_linearly(value: float, *, worst: float, best: float) -> float:
    """Map `value` linearly from 0 at `worst` to 1 at `best`, clipped to that range."""
    return np.clip((value - worst) / (best - worst), 0, 1)


def compute_linkage(quality: pd.DataFrame) -> np.ndarray | None:
    """Return Ward's linkage of the standardised rows of `quality`, or `None` if they are too few or all equal."""
    values = quality[CLUSTERED_MEASURES].to_numpy(float)
    values = fit_standardiser(values)(values)
    if len(values) < _MIN_CLUSTERED_MOVIE_COUNT or not values.any():
        return None
    return hierarchy.ward(values)


def assign_clusters(quality: pd.DataFrame) -> pd.Series:
    """Return the cluster, 1 or 2, of each row of `quality`; or missing values if there is no linkage."""
    linkage = compute_linkage(quality)
    clusters = pd.NA if linkage is None else hierarchy.fcluster(linkage, _CLUSTER_COUNT, "maxclust")
    return pd.Series(clusters, quality.index, "Int64")
