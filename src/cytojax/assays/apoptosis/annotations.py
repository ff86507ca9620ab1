"""Annotated deaths: their validation, their matching to other events, and the majority vote of several raters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from cytojax.assays.apoptosis.tracking import match_pairs
from cytojax.errors import InputError
from cytojax.io.lazy_array import LazyArray

_POINT_COLUMNS = ["frame", "y", "x"]
_TRACK_COLUMNS = ["event", *_POINT_COLUMNS]


@dataclass(frozen=True, kw_only=True)
class Example:
    """A movie in which every death is annotated."""

    movie: LazyArray
    """`(t, y, x)` or `(t, z, y, x)` grey levels."""
    deaths: pd.DataFrame
    """The `frame`, `y` and `x` of each onset, in pixels. Rows with one `event` are a death's track, up to its end."""
    name: str = ""
    """Its name in messages, in tables and in the model's card."""
    subject: str = ""
    """Its animal or culture. The movies of one subject stay on one side of every split."""
    frame_interval_s: float | None = None
    """The time between frames. By default, an eighth of the window."""
    z_step_px: float | None = None
    """The distance between planes in pixels. If it is given, training rotates volumes in 3-D before projecting them."""


class _Vote(NamedTuple):
    """One rater's annotation of one death: the frame, y and x of its `onset`, and the rows of its `track`."""

    onset: np.ndarray
    track: pd.DataFrame


def build_death_tracks(deaths: pd.DataFrame, movie_shape: tuple[int, ...]) -> pd.DataFrame:
    """Validate a table of deaths, and bring it to the form of a table of tracks.

    Args:
        deaths: `frame`, `y`, `x` and optionally `event`. Without `event`, each row is a separate death.
        movie_shape: The `(t, y, x)` or `(t, z, y, x)` shape of the movie.

    Returns:
        `event`, `frame`, `y` and `x`, sorted by event and frame.

    Raises:
        InputError: A column is missing, or a point lies outside the movie.
    """
    if missing_columns := [name for name in _POINT_COLUMNS if name not in deaths]:
        raise InputError(f"its deaths have no column {', '.join(missing_columns)}; frame, y and x are required")
    points = deaths[_POINT_COLUMNS].to_numpy(float)
    frame_count = movie_shape[0]
    height, width = movie_shape[-2:]
    is_inside = ((points >= -1) & (points <= np.array([[frame_count, height, width]]))).all(axis=1)
    if not is_inside.all():
        frame, y, x = points[~is_inside][0]
        raise InputError(
            f"a death at frame {frame:g}, y {y:g}, x {x:g} lies outside its {frame_count} frames of {height}×{width} "
            "pixels; count frames from 0, and give y and x in pixels"
        )
    if "event" not in deaths:
        deaths = deaths.assign(event=np.arange(len(deaths)))
    return deaths[_TRACK_COLUMNS].sort_values(["event", "frame"], ignore_index=True)


def get_onsets(tracks: pd.DataFrame) -> np.ndarray:
    """Return the `(events, 3)` frame, y and x of the first row of each event in `tracks`, in order of `event`."""
    return tracks.sort_values("frame").groupby("event")[_POINT_COLUMNS].first().to_numpy(float)


def match_onsets(
    onsets: np.ndarray, reference_onsets: np.ndarray, cell_px: float, window_frames: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of one-to-one pairs of `onsets` and `reference_onsets`, which are from `get_onsets`.

    The two onsets of a pair are at most `cell_px` pixels and half of `window_frames` apart.
    """
    space_distances = cdist(onsets[:, 1:], reference_onsets[:, 1:]) / cell_px
    time_distances = cdist(onsets[:, :1], reference_onsets[:, :1]) / (window_frames / 2)
    is_candidate = np.maximum(space_distances, time_distances) <= 1
    return match_pairs(np.where(is_candidate, space_distances + time_distances / 2, np.inf), max_cost=2)


def merge_raters(raters: Sequence[pd.DataFrame], *, cell_px: float, window_frames: float = 8) -> pd.DataFrame:
    """Keep the deaths that more than half of the raters annotated.

    Two annotations are of one death if their onsets are within one cell diameter and half a window. Each merged death
    has the track of the rater with the median onset, shifted to the raters' mean position.

    Args:
        raters: Each rater's table for one movie, with `event`, `frame`, `y` and `x`.
        cell_px: The cell diameter in pixels.
        window_frames: The duration of the window, in frames.

    Returns:
        A table with `event`, numbered from 1, `frame`, `y` and `x`.

    >>> raters = [pd.DataFrame({"event": 1, "frame": [t], "y": y, "x": 9}) for t, y in [(4, 10), (6, 14), (5, 90)]]
    >>> merge_raters(raters, cell_px=20).to_numpy().tolist()
    [[1.0, 4.0, 12.0, 9.0]]
    """
    votes_by_death: list[list[_Vote]] = []
    for table in raters:
        onsets = get_onsets(table)
        votes = [_Vote(onset, track) for onset, (_, track) in zip(onsets, table.groupby("event"), strict=True)]
        mean_onsets = np.reshape([_average_onsets(death_votes) for death_votes in votes_by_death], (-1, 3))
        death_indices, vote_indices = match_onsets(mean_onsets, onsets, cell_px, window_frames)
        for death_index, vote_index in zip(death_indices, vote_indices, strict=True):
            votes_by_death[death_index].append(votes[vote_index])
        votes_by_death += [[vote] for index, vote in enumerate(votes) if index not in vote_indices]

    empty_table = raters[0][:0].astype({"event": int, "y": float, "x": float})
    majorities = [votes for votes in votes_by_death if 2 * len(votes) > len(raters)]
    tracks = []
    for event, votes in enumerate(majorities, 1):
        onset, track = sorted(votes, key=lambda vote: vote.onset[0])[(len(votes) - 1) // 2]
        _, y_shift, x_shift = _average_onsets(votes) - onset
        tracks.append(track.assign(event=event, y=track["y"] + y_shift, x=track["x"] + x_shift))
    return pd.concat([empty_table, *tracks], ignore_index=True)[_TRACK_COLUMNS]


def _average_onsets(votes: Sequence[_Vote]) -> np.ndarray:
    return np.mean([vote.onset for vote in votes], axis=0)
