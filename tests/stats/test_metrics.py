"""Tests of the segmentation metrics, against scikit-learn and known answers."""

import numpy as np
from sklearn import metrics

from cytojax.stats.metrics import IGNORE, SegmentationMetrics

METRICS = SegmentationMetrics(["background", "first", "second"])
UNION = 3


def compute_reference_scores(predicted, reference):
    """Return scikit-learn's precision, recall and F1 in rows, for the foreground and each class in columns."""
    is_scored = (predicted != IGNORE) & (reference != IGNORE)
    predicted = predicted[is_scored]
    reference = reference[is_scored]
    foreground = metrics.precision_recall_fscore_support(reference > 0, predicted > 0, labels=[True], average=None)
    classes = metrics.precision_recall_fscore_support(reference, predicted, labels=[1, 2], average=None)
    return np.hstack([foreground, classes])[:3]


def test_score_labels_matches_scikit_learn():
    predicted, reference = np.random.default_rng(0).choice([0, 1, 2, IGNORE], (2, 3, 16, 16), p=[0.4, 0.3, 0.2, 0.1])
    table = METRICS.score_labels(predicted, reference)
    _, _, pooled_f1 = compute_reference_scores(predicted, reference)
    image_scores = [compute_reference_scores(*pair) for pair in zip(predicted, reference, strict=True)]
    mean_precision, mean_recall, _ = np.mean(image_scores, axis=0)
    assert table["class"].tolist() == ["foreground", "first", "second"]
    np.testing.assert_allclose(table[["f1", "precision", "recall"]].T, [pooled_f1, mean_precision, mean_recall])


def test_count_confusion_scores_only_foreground_of_image_with_union_label():
    counts = METRICS.count_confusion(np.array([1, 2, 1, 0, 0]), np.array([1, UNION, 0, UNION, UNION]))
    np.testing.assert_array_equal(counts, [[2, 1, 2], [0, 0, 0], [0, 0, 0]])


def test_compute_consensus_resolves_union_label_and_ignores_disagreement():
    first = np.array([0, 1, 1, UNION, 2, UNION, UNION, UNION], np.uint8)
    second = np.array([0, 1, 2, 1, UNION, UNION, 0, IGNORE], np.uint8)
    np.testing.assert_array_equal(
        METRICS.compute_consensus([first, second]), [0, 1, IGNORE, 1, 2, UNION, IGNORE, IGNORE]
    )
