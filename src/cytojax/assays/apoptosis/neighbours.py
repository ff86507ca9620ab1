"""The motion of the cells around each death, from the user's cell tracks."""

import numpy as np
import pandas as pd

_COLUMN_TYPES = {
    "event": int,
    "frames_from_onset": int,
    "neighbours": int,
    "distance_px": float,
    "speed_px_frame": float,
}
_DYING_CELL_RADIUS_DIAMETERS = 0.6
_TIME_RADIUS_WINDOWS = 2


def measure_neighbours(
    events: pd.DataFrame, cell_tracks: pd.DataFrame, cell_px: float, window_frames: float, radius_diameters: float
) -> pd.DataFrame:
    """Measure the neighbours of each event, from two windows before its onset to two windows after it.

    Args:
        events: A row for each event, with `event`, `start_frame`, `y` and `x`.
        cell_tracks: A row for each `track` and `frame`, with `y` and `x` in pixels. The track that lies on an event at
            its onset is that of the dying cell, and is excluded.
        cell_px: The cell diameter in pixels.
        window_frames: The duration of the window, in frames.
        radius_diameters: The maximum distance of a neighbour from the event at its onset, in cell diameters.

    Returns:
        A row for each `event` and `frames_from_onset`, with the number of `neighbours`, their mean `distance_px` from
        the event's onset position, and their mean `speed_px_frame`.
    """
    cell_tracks = cell_tracks.sort_values(["track", "frame"], ignore_index=True)
    steps = cell_tracks.groupby("track")[["frame", "y", "x"]].diff()
    cell_tracks = cell_tracks.assign(speed_px_frame=np.hypot(steps["y"], steps["x"]) / steps["frame"])
    tables = [pd.DataFrame(columns=list(_COLUMN_TYPES), dtype=float)]
    for event in events.itertuples():
        points = cell_tracks[(cell_tracks["frame"] - event.start_frame).abs() <= _TIME_RADIUS_WINDOWS * window_frames]
        points = points.assign(
            frames_from_onset=points["frame"] - event.start_frame,
            distance_px=np.hypot(points["y"] - event.y, points["x"] - event.x),
        )
        onset_points = points[points["frames_from_onset"] == 0].sort_values("distance_px")
        if onset_points["distance_px"].min() < _DYING_CELL_RADIUS_DIAMETERS * cell_px:
            onset_points = onset_points.iloc[1:]
        neighbour_tracks = onset_points.loc[onset_points["distance_px"] <= radius_diameters * cell_px, "track"]
        by_frame = points[points["track"].isin(neighbour_tracks)].groupby("frames_from_onset")
        means = by_frame[["distance_px", "speed_px_frame"]].mean()
        tables.append(means.assign(event=event.event, neighbours=by_frame.size()).reset_index())
    return pd.concat(tables, ignore_index=True).astype(_COLUMN_TYPES)
