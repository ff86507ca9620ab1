"""Link detections in single frames into events, each with an onset, an end and a track."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cytojax.assays.apoptosis.settings import Settings

DETECTION_DTYPE = np.dtype(
    [("frame", float), ("position", float, 2), ("probability", float), ("onset_frame", float), ("end_frame", float)]
)
"""One detection. `position` is `y, x` in input pixels, and the last two fields are the network's estimates."""
TRACK_DTYPE = np.dtype([("event", int), ("frame", int), ("y", float), ("x", float)])
"""One frame of an event."""
_EVENT_DTYPE = np.dtype(
    [
        ("event", int),
        ("y", float),
        ("x", float),
        ("start_frame", int),
        ("end_frame", int),
        ("probability", float),
        ("detections", int),
    ]
)
_DUPLICATE_RADIUS = 1.0  # In cell diameters along y and x, and in quarters of the window along time.


def match_pairs(costs: np.ndarray, max_cost: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the cheapest maximum matching among the `costs` that are at most `max_cost`."""
    forbidden_cost = 1e6 * (1 + max_cost)
    rows, columns = linear_sum_assignment(np.where(costs <= max_cost, costs, forbidden_cost))
    is_allowed = costs[rows, columns] <= max_cost
    return rows[is_allowed], columns[is_allowed]


def link_detections(
    detections: np.ndarray, cell_px: float, time_unit_frames: float, settings: Settings
) -> list[np.ndarray]:
    """Suppress overlapping detections, and link the others from frame to frame.

    Args:
        detections: `DETECTION_DTYPE` records in order of frame.
        cell_px: The cell diameter in pixels.
        time_unit_frames: An eighth of the window, in frames.
        settings: The limits on overlap, displacement, gaps and track length.

    Returns:
        The detections of each event.
    """
    if len(detections) == 0:
        return []
    max_gap_frames = (settings.gap + 1) * max(1, time_unit_frames)
    closed_tracks: list[list[np.void]] = []
    open_tracks: list[list[np.void]] = []
    for frame_detections in np.split(detections, np.flatnonzero(np.diff(detections["frame"])) + 1):
        min_frame = frame_detections["frame"][0] - max_gap_frames
        closed_tracks += [track for track in open_tracks if track[-1]["frame"] < min_frame]
        open_tracks = [track for track in open_tracks if track[-1]["frame"] >= min_frame]

        candidates = _suppress_non_maxima(frame_detections, cell_px, settings.overlap)
        last_positions = np.reshape([track[-1]["position"] for track in open_tracks], (-1, 2))
        distances = cdist(last_positions, candidates["position"])
        track_indices, candidate_indices = match_pairs(distances, settings.link_cells * cell_px)
        for track_index, candidate_index in zip(track_indices, candidate_indices, strict=True):
            open_tracks[track_index].append(candidates[candidate_index])
        open_tracks += [[candidate] for candidate in np.delete(candidates, candidate_indices)]
    tracks = [np.array(track) for track in closed_tracks + open_tracks if len(track) >= settings.least_detections]
    return _remove_duplicate_tracks(tracks, cell_px, time_unit_frames)


def _suppress_non_maxima(detections: np.ndarray, box_px: float, max_overlap: float) -> np.ndarray:
    """Drop each of `detections` whose box of `box_px` has an IoU above `max_overlap` with a more probable one's."""
    detections = detections[np.argsort(-detections["probability"], kind="stable")]
    positions = detections["position"]
    intersections = np.maximum(box_px - np.abs(positions[:, None] - positions[None]), 0).prod(axis=2)
    is_overlapping = intersections > max_overlap * (2 * box_px**2 - intersections)
    is_selected = np.zeros(len(detections), bool)
    for index in range(len(detections)):
        is_selected[index] = not (is_overlapping[index] & is_selected).any()
    return detections[is_selected]


def _remove_duplicate_tracks(tracks: list[np.ndarray], cell_px: float, time_unit_frames: float) -> list[np.ndarray]:
    """Drop each of `tracks` that starts beside one at least twice as long, as a fragment of a dying cell does."""
    onsets = np.zeros((len(tracks), 3))
    for index, track in enumerate(tracks):
        onsets[index] = np.median(track["onset_frame"]) / (2 * time_unit_frames), *track["position"][0] / cell_px
    neighbour_indices = KDTree(onsets).query_ball_point(onsets, _DUPLICATE_RADIUS)
    return [
        track
        for track, indices in zip(tracks, neighbour_indices, strict=True)
        if all(len(tracks[index]) < 2 * len(track) for index in indices)
    ]


def tabulate_events(linked_detections: Sequence[np.ndarray], frame_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Number the events in order of onset, and interpolate their tracks.

    Args:
        linked_detections: The result of `link_detections`.
        frame_count: The length of the movie, to which the tracks are clipped.

    Returns:
        A table with a row for each event, and a table with a row for each event and frame.
    """
    last_frame = frame_count - 1
    event_rows = []
    track_rows = []
    by_onset = sorted(linked_detections, key=lambda detections: np.median(detections["onset_frame"]))
    for event, detections in enumerate(by_onset, 1):
        # Both estimates are rounded slightly outwards, so that the track covers the morphological change.
        start_frame = int(np.clip(np.floor(np.median(detections["onset_frame"]) + 0.25), 0, last_frame))
        end_frame = int(np.clip(np.ceil(np.median(detections["end_frame"]) + 0.25), start_frame, last_frame))
        frames = np.arange(start_frame, end_frame + 1)
        y, x = (np.interp(frames, detections["frame"], values) for values in detections["position"].T)
        event_rows.append((event, y[0], x[0], start_frame, end_frame, detections["probability"].max(), len(detections)))
        track_rows += [(event, *point) for point in zip(frames, y, x, strict=True)]
    return pd.DataFrame(np.array(event_rows, _EVENT_DTYPE)), pd.DataFrame(np.array(track_rows, TRACK_DTYPE))


def get_final_positions(tracks: pd.DataFrame) -> np.ndarray:
    """Return the `(events, 2)` `y, x` of each event of `tracks` in its last frame."""
    return tracks.groupby("event")[["y", "x"]].last().to_numpy()
