"""The features of each section: the paper's 25, the spot count and the coverage."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cytojax.assays.spots.density import DiscOverlap, compute_disc_overlap, compute_nearest_distances
from cytojax.assays.spots.settings import NORMALISED_SPAN

CONTRAST_FEATURES = [f"contrast_{index:02}" for index in range(1, 15)]
SIZE_FEATURES = [f"size_{index:02}" for index in range(1, 11)]
FEATURES = [*CONTRAST_FEATURES, *SIZE_FEATURES, "density", "spot_count", "coverage"]
MIN_SPOTS_FOR_DENSITY = 50

_SPOT_DTYPE = np.dtype([("position", float, 2), ("area_px", float), ("contrast", float)])

type SpotsBySection = dict[tuple[int, ...], np.ndarray]
"""A sample's spots by `(frame, z)`, as structured arrays of `position` (`y, x`), `area_px` and `contrast`."""


def split_sections(spots: pd.DataFrame, shape: tuple[int, ...]) -> SpotsBySection:
    """Split the table `spots`, of a sample of `(t, z, y, x)` `shape`, by section."""
    frame_count, depth = shape[:2]
    records = np.empty(len(spots), _SPOT_DTYPE)
    records["position"] = spots[["y", "x"]].to_numpy(float)
    records["area_px"] = spots["area_px"].to_numpy()
    records["contrast"] = spots["contrast"].to_numpy()
    bounds = np.searchsorted(spots["frame"] * depth + spots["z"], np.arange(1, frame_count * depth))
    return dict(zip(np.ndindex(frame_count, depth), np.split(records, bounds), strict=True))


def compute_section_features(
    samples: Sequence[SpotsBySection], downsampling_factor: float
) -> tuple[pd.DataFrame, float]:
    """Compute the features of every section of a study.

    Args:
        samples: The result of `split_sections` for each sample.
        downsampling_factor: `Settings.shrink`. The width of a size bin is its square, in pixels.

    Returns:
        A table of `FEATURES`, `sample_index`, `frame`, `z` and `note`, with a row for each section; and the radius of
        the density's discs in pixels, which is NaN if no section has two spots.
    """
    sections = [section for sample in samples for section in sample.values()]
    distances = np.concatenate([compute_nearest_distances(section["position"]) for section in sections])
    radius = float(distances.mean() / 2) if len(distances) else np.nan

    rows = [_compute_feature_vector(section, radius, downsampling_factor) for section in sections]
    table = pd.DataFrame(rows, columns=FEATURES).astype({"spot_count": int})
    table[["sample_index", "frame", "z"]] = [(index, *key) for index, sample in enumerate(samples) for key in sample]
    table["note"] = np.select(
        [table["spot_count"] == 0, table["spot_count"] < MIN_SPOTS_FOR_DENSITY],
        ["no spots", f"density and coverage need {MIN_SPOTS_FOR_DENSITY} spots"],
        "",
    )
    return table, radius


def _compute_feature_vector(section: np.ndarray, radius: float, downsampling_factor: float) -> np.ndarray:
    """Return the `FEATURES` of the spots in `section`, with discs of `radius` for the density."""
    contrast_bins = np.round(section["contrast"] * len(CONTRAST_FEATURES) / NORMALISED_SPAN, 4)
    size_bins = np.rint(section["area_px"] / downsampling_factor**2) - 1
    overlap = DiscOverlap(np.nan, np.nan)
    if len(section) >= MIN_SPOTS_FOR_DENSITY:
        overlap = compute_disc_overlap(section["position"], radius)
    return np.concatenate(
        [
            _compute_bin_fractions(contrast_bins, len(CONTRAST_FEATURES)),
            _compute_bin_fractions(size_bins, len(SIZE_FEATURES)),
            [overlap.density, len(section), overlap.coverage],
        ]
    )


def _compute_bin_fractions(bins: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the fraction of `bins`, truncated and clipped, at each of `bin_count` indices; NaN if there are none."""
    if len(bins) == 0:
        return np.full(bin_count, np.nan)
    return np.bincount(bins.astype(int).clip(0, bin_count - 1), minlength=bin_count) / len(bins)
