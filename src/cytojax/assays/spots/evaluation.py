"""Score detections against known positions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.metrics import precision_recall_fscore_support


class DetectionScores(NamedTuple):
    """Scores of a one-to-one matching. A score whose denominator is 0 is 1."""

    f1: float
    """The harmonic mean of `precision` and `recall`."""
    precision: float
    """The fraction of the detections that are matched."""
    recall: float
    """The fraction of the true positions that are matched."""


def score_detections(found: ArrayLike, truth: ArrayLike, *, tolerance_px: float = 3) -> DetectionScores:
    """Score detections by a maximum one-to-one matching with the true positions.

    Args:
        found: `(n, 2)` detected `y, x`, in pixels.
        truth: `(m, 2)` true `y, x`, in pixels.
        tolerance_px: The maximum distance within a matched pair.

    Returns:
        F1, precision and recall. All three are 1 if both lists are empty.

    Examples:
        >>> score_detections([[0, 0], [0, 1]], [[0, 2]]).precision
        0.5
    """
    detected_points = np.asarray(found, float).reshape(-1, 2)
    true_points = np.asarray(truth, float).reshape(-1, 2)
    pairs = KDTree(detected_points).sparse_distance_matrix(KDTree(true_points), tolerance_px, output_type="ndarray")
    graph_shape = (len(detected_points), len(true_points))
    graph = sparse.csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])), shape=graph_shape)
    match_count = np.count_nonzero(sparse.csgraph.maximum_bipartite_matching(graph) >= 0)

    # The four cells of the confusion matrix are weighted by their counts. One true negative, which affects none of the
    # scores, keeps the total weight positive.
    precision, recall, f1, _ = precision_recall_fscore_support(
        y_true=[True, False, True, False],
        y_pred=[True, True, False, False],
        sample_weight=[match_count, len(detected_points) - match_count, len(true_points) - match_count, 1],
        average="binary",
        zero_division=1,
    )
    return DetectionScores(float(f1), float(precision), float(recall))
