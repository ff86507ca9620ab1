"""Survival analysis: deaths over time in each movie and replicate, and their dependence on the dose.

In this module, `counts` is the concatenation of every movie's `tabulate_counts`, with its index in a column `sample`,
and `samples` is `StudyDesign.table`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cytojax.stats.dose_response import fit_hill

ENDPOINTS = ["deaths", "dead_percent", "deaths_per_cell_hour"]
_HILL_COLUMNS = ["time_h", "ec50", "ec50_low", "ec50_high", "slope", "slope_low", "slope_high", "bottom", "top", "note"]


def tabulate_counts(
    start_frames: np.ndarray, cells_at_risk: np.ndarray, start_h: float, frame_times_s: np.ndarray
) -> pd.DataFrame:
    """Count the deaths in each frame of one movie.

    Args:
        start_frames: `(events,)` onset frames.
        cells_at_risk: `(t,)` numbers of living cells.
        start_h: The time of the first frame in hours. NaN counts as 0.
        frame_times_s: `(t,)` times from the first frame.

    Returns:
        A row for each frame. `deaths_per_cell` is the cumulative hazard, and `dead_percent` is the Kaplan–Meier
        estimate, which allows for cells that divide.
    """
    deaths = np.bincount(start_frames, minlength=len(cells_at_risk))
    hazard = deaths / np.maximum(cells_at_risk, np.maximum(deaths, 1))
    return pd.DataFrame(
        {
            "frame": np.arange(len(cells_at_risk)),
            "time_h": np.nan_to_num(start_h) + frame_times_s / 3600,
            "cells_at_risk": cells_at_risk,
            "deaths": deaths,
            "cumulative_deaths": deaths.cumsum(),
            "deaths_per_cell": hazard.cumsum(),
            "dead_percent": 100 - 100 * np.cumprod(1 - hazard),
        }
    )


def get_time_column(counts: pd.DataFrame) -> str:
    """Return `time_h` if it is known in every row of `counts`, or else `frame`."""
    return "time_h" if counts["time_h"].notna().all() else "frame"


def compute_end_time(counts: pd.DataFrame) -> float:
    """Return the latest time that at least half of the movies in `counts` cover, in the unit of `get_time_column`."""
    return float(counts.groupby("sample")[get_time_column(counts)].max().quantile(0.5, "lower"))


def tabulate_replicates(counts: pd.DataFrame, samples: pd.DataFrame, time: float) -> pd.DataFrame:
    """Pool the deaths up to a time over the movies of each condition and subject.

    Args:
        counts: The counts of all movies.
        samples: A row for each movie.
        time: The time, in the unit of `get_time_column`. A movie that ends earlier is excluded.

    Returns:
        A row for each replicate. In `dead_percent`, each movie is weighted by its initial number of cells.
    """
    time_column = get_time_column(counts)
    has_hours = time_column == "time_h"
    times_by_movie = counts.groupby("sample")[time_column]
    frame_intervals = times_by_movie.diff().groupby(counts["sample"]).transform("median")
    covers_time = times_by_movie.transform("max") + 0.5 * frame_intervals >= time
    by_movie = counts[covers_time & (counts[time_column] <= time + 1e-9)].groupby("sample")
    movies = by_movie.agg(
        deaths=("deaths", "sum"),
        cells=("cells_at_risk", "first"),
        cell_frames=("cells_at_risk", "sum"),
        dead_percent=("dead_percent", "last"),
    )
    movies = samples[["condition", "subject", "batch", "dose", "frame_interval_s"]].join(movies)
    movies["weighted_percent"] = movies["dead_percent"] * movies["cells"]
    movies["cell_hours"] = movies["cell_frames"] * movies["frame_interval_s"] / 3600

    by_replicate = movies.groupby(["condition", "subject"], sort=False)
    sums = by_replicate[["deaths", "cells", "weighted_percent", "cell_hours"]].sum(min_count=1)
    interval_note = "" if has_hours else "the frame interval is unknown"
    replicates = by_replicate.agg(batch=("batch", "first"), dose=("dose", "first"), movies=("cells", "count"))
    return replicates.assign(
        cells=sums["cells"],
        deaths=sums["deaths"],
        dead_percent=sums["weighted_percent"] / sums["cells"],
        deaths_per_cell_hour=sums["deaths"] / sums["cell_hours"] if has_hours else np.nan,
        note=np.where(sums["cells"].isna(), "its movies end sooner than the others", interval_note),
    ).reset_index()


def tabulate_hill_fits(counts: pd.DataFrame, samples: pd.DataFrame, times_h: Sequence[float]) -> pd.DataFrame | None:
    """Return a Hill fit at each of `times_h` and one at the end, or `None` if `samples` has fewer than two doses."""
    if samples["dose"].nunique() < 2:
        return None
    has_hours = get_time_column(counts) == "time_h"
    end_time = compute_end_time(counts)

    def fit_replicates(replicates: pd.DataFrame) -> dict:
        return fit_hill(replicates["dose"].to_numpy(float), replicates["dead_percent"].to_numpy(float))

    rows = []
    for time_h in sorted(set(times_h) - {end_time}):
        replicates = tabulate_replicates(counts, samples, time_h)
        if not has_hours:
            fit = {"note": "hours need --frame-interval-s"}
        elif replicates["deaths"].isna().all():
            fit = {"note": "no movie covers this time"}
        else:
            fit = fit_replicates(replicates)
        rows.append({"time_h": time_h} | fit)
    final_fit = fit_replicates(tabulate_replicates(counts, samples, end_time))
    rows.append({"time_h": end_time if has_hours else np.nan} | final_fit)
    return pd.DataFrame(rows, columns=_HILL_COLUMNS)
