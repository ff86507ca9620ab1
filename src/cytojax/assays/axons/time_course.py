"""Pool each replicate's fields into one time course, relative to its baseline (eqs. 5 and 6 of the paper)."""

from typing import Any

import numpy as np
import pandas as pd

from cytojax.assays.axons.labels import FOREGROUND_CLASSES
from cytojax.assays.axons.tables import AREA_COLUMNS

REPLICATE_KEYS = ["condition", "subject"]
_PERCENT_COLUMNS = [f"{name}_percent" for name in FOREGROUND_CLASSES]
CURVE_COLUMNS = [*_PERCENT_COLUMNS, "degeneration_index"]
_AUC_COLUMNS = [*(f"{name}_auc" for name in FOREGROUND_CLASSES), "degeneration_auc"]
ENDPOINT_COLUMNS = [*_AUC_COLUMNS, "final_degeneration_index"]
_TIME_DECIMALS = 6


def select_time_unit(frames: pd.DataFrame) -> str:
    """Return `h` if every movie in `frames` has times (or every still, if there is no movie), or else `frame`."""
    movie_frames = frames[frames["frame_count"] > 1]
    timed_frames = frames if movie_frames.empty else movie_frames
    return "h" if timed_frames["time_h"].notna().all() else "frame"


def build_course_table(frames: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each replicate and time point of `frames`. All fields have equal weight, as in the paper."""
    time_unit = select_time_unit(frames)
    times = frames["time_h"].fillna(0) if time_unit == "h" else frames["frame"].astype(float)
    summed_columns = [*AREA_COLUMNS, "total_px"]
    frames = frames.assign(time=times, **frames[summed_columns].div(frames["field_px"], axis=0))
    frames["baseline"] = _compute_baselines(frames)

    is_still = frames["frame_count"] == 1
    frames = pd.concat([frames[is_still], *_resample_to_common_times(frames[~is_still])])
    groups = (
        frames[frames["is_comparable"]].round({"time": _TIME_DECIMALS}).groupby([*REPLICATE_KEYS, "time"], sort=False)
    )
    sums = groups[[*summed_columns, "baseline"]].sum(min_count=1)
    has_one_time = sums.groupby(REPLICATE_KEYS)["total_px"].transform("size") == 1
    baselines = sums["baseline"].where((sums["baseline"] > 0) & ~has_one_time)
    course = 100 * sums[AREA_COLUMNS].div(baselines, axis=0)
    notes = ["one moment has no baseline", "the baseline has no axon"]
    course = course.set_axis(_PERCENT_COLUMNS, axis=1).assign(
        degeneration_index=sums["fragment_px"] / sums["total_px"],
        fields=groups.size(),
        time_unit=time_unit,
        note=np.select([has_one_time, sums["baseline"] == 0], notes, ""),
    )
    return course.reset_index().sort_values("time", kind="stable", ignore_index=True)


def _compute_baselines(frames: pd.DataFrame) -> pd.Series:
    """Return the `total_px` against which each of `frames` is normalised.

    For a movie it is that of its first comparable frame, so that a movie that drops out leaves no step in the curve.
    For a still it is the mean over the earliest stills of its replicate.
    """
    comparable = frames[frames["is_comparable"]]
    movie_baselines = frames["sample"].map(comparable.groupby("sample")["total_px"].first())
    stills = comparable[comparable["frame_count"] == 1]
    earliest_stills = stills[stills["time"] == stills.groupby(REPLICATE_KEYS)["time"].transform("min")]
    replicate_baselines = earliest_stills.groupby(REPLICATE_KEYS)["total_px"].mean().rename("baseline")
    still_baselines = frames.join(replicate_baselines, on=REPLICATE_KEYS)["baseline"]
    return movie_baselines.mask(frames["frame_count"] == 1, still_baselines)


def _resample_to_common_times(movie_frames: pd.DataFrame) -> list[pd.DataFrame]:
    """Return each movie's nearest frames to the times of the movie with the longest interval, without interpolation."""
    if movie_frames.empty:
        return []
    intervals = movie_frames.groupby("sample")["time"].agg(lambda times: times.diff().median())
    interval = intervals.max()
    reference_times = movie_frames.loc[movie_frames["sample"] == intervals.idxmax(), "time"].to_numpy()
    # The reference times may be uneven. They are extended evenly to where the other movies start and end.
    earlier_times = np.arange(reference_times[0] - interval, movie_frames["time"].min() - interval / 2, -interval)
    later_times = np.arange(reference_times[-1] + interval, movie_frames["time"].max() + interval / 2, interval)
    common_times = np.concatenate([earlier_times[::-1], reference_times, later_times])
    resampled = []
    for _, movie in movie_frames.groupby("sample"):
        nearest_rows = pd.Index(movie["time"]).get_indexer(common_times, "nearest", tolerance=interval / 2)
        has_frame = nearest_rows >= 0
        resampled.append(movie.iloc[nearest_rows[has_frame]].assign(time=common_times[has_frame]))
    return resampled


def build_replicate_table(course: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Return the endpoints of each replicate in `samples`, over the time span that most curves in `course` cover."""
    replicates = samples.groupby(REPLICATE_KEYS, sort=False).agg(
        batch=("batch", "first"), dose=("dose", "first"), files=("file", "size")
    )
    spans = course.groupby(REPLICATE_KEYS)["time"].agg(["min", "max"])
    curve_spans = spans[spans["max"] > spans["min"]]
    start = curve_spans["min"].quantile(0.5, "higher")
    end = spans["max"].max() if curve_spans.empty else curve_spans["max"].quantile(0.5, "lower")
    rows: dict[Any, dict[str, Any]] = {key: {"note": "no frame could be measured"} for key in replicates.index}
    for key, curve in course.groupby(REPLICATE_KEYS):
        rows[key] = _compute_endpoints(curve, start, end)
    columns = [*ENDPOINT_COLUMNS, "start", "end", "time_unit", "note"]
    return replicates.join(pd.DataFrame(list(rows.values()), replicates.index, columns)).reset_index()


def _compute_endpoints(curve: pd.DataFrame, start: float, end: float) -> dict[str, Any]:
    """Return the areas under one replicate's `curve` from `start` to `end`, and its index at `end`, with a note."""
    if len(curve) == 1:
        point = curve.iloc[0]
        final_index = point["degeneration_index"] if point["time"] == end else np.nan
        return {"final_degeneration_index": final_index, "note": "one moment makes no curve"}
    curve = curve[curve["time"].between(start, end)]
    if len(curve) < 2 or curve["time"].iloc[0] != start or curve["time"].iloc[-1] != end:
        return {"note": f"it lacks a value at {start:g} or at {end:g}, where the others start and end"}
    areas = np.trapezoid(curve[CURVE_COLUMNS], curve["time"], axis=0)
    return dict(zip(_AUC_COLUMNS, areas, strict=True)) | {
        "final_degeneration_index": curve["degeneration_index"].iloc[-1],
        "start": start,
        "end": end,
        "time_unit": curve["time_unit"].iloc[0],
        "note": "" if np.isfinite(areas).all() else "a curve has empty values",
    }
