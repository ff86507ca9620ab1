"""Metrics for the classification of sequences, and for the events of a movie against its annotated deaths."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cytojax.assays.apoptosis.annotations import get_onsets, match_onsets
from cytojax.assays.apoptosis.tracking import match_pairs

_TARGET_ROC_POINT_COUNT = 500
_RANDOM_POSITIONS_PER_EVENT = 100
# The Cell Tracking Challenge's costs. Deleting a node or an edge costs 1.
_ADD_NODE_COST = 10
_ADD_EDGE_COST = 1.5
_COUNT_NAMES = ["deaths", "events", "found", "false"]
_TOTAL_NAMES = [*_COUNT_NAMES, "cell_hours", "graph_cost", "empty_graph_cost"]
_COUNT_NAME_BY_MEAN = {
    "position_error_px": "found",
    "onset_error_frames": "found",
    "onset_bias_frames": "found",
    "onset_within_2_share": "found",
    "nearest_death_px": "events",
    "random_nearest_death_px": "events",
}


def score_sequences(logits: np.ndarray, is_death: np.ndarray) -> tuple[dict[str, Any], pd.DataFrame]:
    """Score the classification of sequences.

    Args:
        logits: `(n,)` predicted logits of a death.
        is_death: `(n,)` boolean labels, of which some are true and some are false.

    Returns:
        The AUC, and the scores at a probability of 0.5 with `confusion[actual][predicted]`; and the ROC curve,
        subsampled to fewer than 1,000 points.
    """
    from sklearn import metrics

    is_predicted = logits > 0
    scores = {
        "balanced_accuracy": float(metrics.balanced_accuracy_score(is_death, is_predicted)),
        "accuracy": float(metrics.accuracy_score(is_death, is_predicted)),
        "majority_rate": float(max(is_death.mean(), 1 - is_death.mean())),
        "f1": float(metrics.f1_score(is_death, is_predicted)),
        "auc": float(metrics.roc_auc_score(is_death, logits)),
        "confusion": metrics.confusion_matrix(is_death, is_predicted).tolist(),
    }
    false_positive_rate, true_positive_rate, _ = metrics.roc_curve(is_death, logits)
    roc = pd.DataFrame({"false_positive_rate": false_positive_rate, "true_positive_rate": true_positive_rate})
    return scores, roc[:: max(1, len(roc) // _TARGET_ROC_POINT_COUNT)]


def score_events(
    tracks: pd.DataFrame,
    deaths: pd.DataFrame,
    *,
    cell_px: float,
    plane: tuple[int, ...],
    window_frames: float = 8,
    cell_hours: float = np.nan,
    seed: int = 0,
) -> dict[str, float]:
    """Score the events of one movie. An event matches a death if their onsets are within a diameter and half a window.

    Args:
        tracks: The detected tracks, with `event`, `frame`, `y` and `x`.
        deaths: The annotated deaths, with the same columns. TRA needs their full tracks, and is NaN for onsets alone.
        cell_px: The cell diameter in pixels.
        plane: The height and width of the movie, from which random positions are sampled.
        window_frames: The duration of the window, in frames.
        cell_hours: The total time for which cells were at risk.
        seed: Seeds the random positions.

    Returns:
        The counts `deaths`, `events`, `found` and `false`; the recall `found_share`, the false discovery rate
        `false_share` and `false_per_cell_hour`; `tra` and its two costs; the mean errors of the matched onsets; and
        the mean distance to the nearest death from the events and from random positions. An undefined score is NaN.

    >>> deaths = pd.DataFrame({"event": [1, 2], "frame": [5, 9], "y": [10, 40], "x": [10, 40]})
    >>> scores = score_events(deaths[:1].assign(frame=6), deaths, cell_px=20, plane=(64, 64))
    >>> scores["found_share"], scores["false_share"], scores["onset_error_frames"]
    (0.5, 0.0, 1.0)
    """
    predicted = get_onsets(tracks)
    expected = get_onsets(deaths)
    predicted_indices, expected_indices = match_onsets(predicted, expected, cell_px, window_frames)
    errors = pd.DataFrame(predicted[predicted_indices] - expected[expected_indices], columns=["frame", "y", "x"])
    means = dict.fromkeys(_COUNT_NAME_BY_MEAN, np.nan) | {
        "position_error_px": np.hypot(errors["y"], errors["x"]).mean(),
        "onset_error_frames": errors["frame"].abs().mean(),
        "onset_bias_frames": errors["frame"].mean(),
        "onset_within_2_share": (errors["frame"].abs() <= 2).mean(),
    }
    if len(predicted) and len(expected):
        death_tree = KDTree(expected[:, 1:])
        rng = np.random.default_rng(seed)
        random_positions = rng.uniform(0, plane, (_RANDOM_POSITIONS_PER_EVENT * len(predicted), 2))
        means["nearest_death_px"] = death_tree.query(predicted[:, 1:])[0].mean()
        means["random_nearest_death_px"] = death_tree.query(random_positions)[0].mean()

    has_only_onsets = len(expected) > 0 and len(deaths) == len(expected)
    graph_cost, empty_graph_cost = (np.nan, np.nan) if has_only_onsets else _compute_aogm(tracks, deaths, cell_px / 2)
    totals = {
        "deaths": len(expected),
        "events": len(predicted),
        "found": len(errors),
        "false": len(predicted) - len(errors),
        "cell_hours": cell_hours,
        "graph_cost": graph_cost,
        "empty_graph_cost": empty_graph_cost,
    }
    scores = totals | _compute_rates(pd.Series(totals)) | means
    return {name: float(value) for name, value in scores.items()}


def pool_scores(movies: pd.DataFrame) -> pd.Series:
    """Pool the scores of several movies.

    Args:
        movies: A row of `score_events` for each movie.

    Returns:
        The same scores over all events and deaths, with the four counts as integers.
    """
    totals = movies[_TOTAL_NAMES].sum(skipna=False)
    counts = {name: int(totals[name]) for name in _COUNT_NAMES}
    means = {}
    for name, count_name in _COUNT_NAME_BY_MEAN.items():
        defined = movies[movies[name].notna()]
        means[name] = np.average(defined[name], weights=defined[count_name]) if len(defined) else np.nan
    return pd.Series(totals.to_dict() | counts | _compute_rates(totals) | means, dtype=object)


def _compute_rates(totals: pd.Series) -> dict[str, float]:
    """Return the scores that are ratios of `totals`. A ratio is NaN where its denominator is 0."""
    denominators = totals.where(totals > 0)
    return {
        "found_share": totals["found"] / denominators["deaths"],
        "false_share": totals["false"] / denominators["events"],
        "false_per_cell_hour": totals["false"] / denominators["cell_hours"],
        "tra": np.maximum(0, 1 - totals["graph_cost"] / denominators["empty_graph_cost"]),
    }


def _compute_aogm(tracks: pd.DataFrame, deaths: pd.DataFrame, radius_px: float) -> tuple[float, float]:
    """Return the costs of editing `tracks`, and an empty graph, into `deaths`. Nodes match within `radius_px`.

    This is the acyclic oriented graph matching (AOGM) measure of Matula et al. (2015).
    """
    predicted = tracks.sort_values(["event", "frame"], ignore_index=True)
    expected = deaths.sort_values(["event", "frame"], ignore_index=True)
    predicted_positions = predicted[["y", "x"]].to_numpy(float)
    expected_positions = expected[["y", "x"]].to_numpy(float)
    expected_rows_by_frame = expected.groupby("frame").indices
    matched_rows = np.full(len(predicted), -1)
    for frame, predicted_rows in predicted.groupby("frame").indices.items():
        expected_rows = expected_rows_by_frame.get(frame, np.zeros(0, int))
        distances = cdist(predicted_positions[predicted_rows], expected_positions[expected_rows])
        predicted_indices, expected_indices = match_pairs(distances, radius_px)
        matched_rows[predicted_rows[predicted_indices]] = expected_rows[expected_indices]

    predicted_edges = _find_edge_rows(predicted)
    expected_edges = _find_edge_rows(expected)
    sources = matched_rows[predicted_edges]
    targets = matched_rows[predicted_edges + 1]
    matched_node_count = np.sum(matched_rows >= 0)
    correct_edge_count = np.sum((targets == sources + 1) & np.isin(sources, expected_edges))
    deleted_node_count = len(predicted) - matched_node_count
    deleted_edge_count = np.sum((sources >= 0) & (targets >= 0)) - correct_edge_count
    empty_graph_cost = _ADD_NODE_COST * len(expected) + _ADD_EDGE_COST * len(expected_edges)
    addition_cost = empty_graph_cost - _ADD_NODE_COST * matched_node_count - _ADD_EDGE_COST * correct_edge_count
    return addition_cost + deleted_node_count + deleted_edge_count, empty_graph_cost


def _find_edge_rows(tracks: pd.DataFrame) -> np.ndarray:
    """Return the rows of the sorted `tracks` that are followed by a row of the same event."""
    events = tracks["event"].to_numpy()
    return np.flatnonzero(events[:-1] == events[1:])
