"""The segmentation metrics, the fitted threshold and the loss."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from cytojax.assays import axons
from cytojax.assays.axons import IGNORE, UNION
from cytojax.assays.axons.evaluation import METRICS, fit_threshold
from cytojax.assays.axons.labels import encode_targets
from cytojax.assays.axons.settings import PRESETS
from cytojax.models import UNetConfig

LOGITS = np.random.default_rng(0).normal(size=(4, 5, 4)).astype(np.float32)
LABELS = np.random.default_rng(1).integers(4, size=(4, 5))


@jax.jit(static_argnames="preset")
def compute_loss(logits, targets, preset):
    loss = axons.segmentation_task(UNetConfig(), PRESETS[preset]).loss
    return loss.scores(loss.sums(logits, targets))["loss"]


@given(st.integers(0, 999))
def test_score_labels_pools_f1_and_averages_precision_and_recall(seed):
    predicted, expected = np.random.default_rng(seed).integers(4, size=(2, 3, 200))
    scores = axons.score_labels(predicted, expected)[1:]
    np.testing.assert_allclose(scores["f1"], metrics.f1_score(expected.ravel(), predicted.ravel(), average=None)[1:])
    for name, compute_score in (("precision", metrics.precision_score), ("recall", metrics.recall_score)):
        image_scores = [compute_score(*pair, average=None)[1:] for pair in zip(expected, predicted, strict=True)]
        np.testing.assert_allclose(scores[name], np.mean(image_scores, axis=0))


def test_score_labels_skips_ignored_pixels_and_scores_binary_mask_as_foreground():
    scores = axons.score_labels([np.array([1, 2, 3, 0, 1])], [np.array([UNION, UNION, 0, UNION, IGNORE])])
    np.testing.assert_allclose(scores["f1"], [2 / 3, np.nan, np.nan, np.nan])


def test_consensus_ignores_pixels_on_which_raters_disagree():
    rater_labels = np.uint8([[0, 1, 2, UNION, UNION, 1], [0, 1, 3, 2, 0, 1], [0, 1, 2, 2, 0, IGNORE]])
    assert METRICS.compute_consensus(rater_labels).tolist() == [0, 1, IGNORE, 2, IGNORE, IGNORE]


def test_fit_threshold_uses_labelled_pixels_and_defaults_to_half():
    probabilities = np.array([0.1, 0.62, 0.68, 0.9, 0.99])
    labels = np.array([0, 0, 2, UNION, IGNORE])
    assert fit_threshold([(probabilities, labels)]) == 0.65
    assert fit_threshold([(np.array([0.0, 1.0]), np.array([0, 1]))]) == 0.5


def test_paper_loss_is_cross_entropy():
    expected = optax.softmax_cross_entropy_with_integer_labels(LOGITS, LABELS).mean()
    np.testing.assert_allclose(compute_loss(LOGITS, encode_targets(LABELS), "paper"), expected, rtol=1e-5)


def test_balanced_loss_adds_pooled_and_per_crop_dice():
    probabilities = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=-1, keepdims=True)
    pairs = [(probabilities[..., label], label == LABELS) for label in (1, 2, 3)]
    pairs.append((1 - probabilities[..., 0], LABELS > 0))
    intersections = np.array([np.sum(predicted * expected) for predicted, expected in pairs])
    totals = np.array([np.sum(predicted + expected) for predicted, expected in pairs])
    pooled_loss = np.mean(1 - 2 * intersections / totals)
    crop_loss = np.sum(((totals - 2 * intersections) / (totals + 60))[1:3])
    targets = encode_targets(LABELS)
    dice_loss = compute_loss(LOGITS, targets, "compact") - compute_loss(LOGITS, targets, "paper")
    np.testing.assert_allclose(dice_loss, pooled_loss + 0.4 * crop_loss, rtol=1e-5)


def test_loss_on_binary_mask_is_invariant_to_class_permutation():
    targets = encode_targets(UNION * (LABELS > 0))
    permuted_loss = compute_loss(LOGITS[..., [0, 3, 1, 2]], targets, "compact")
    np.testing.assert_allclose(permuted_loss, compute_loss(LOGITS, targets, "compact"), rtol=1e-6)


@pytest.mark.parametrize("other_label", [0, IGNORE])
def test_loss_has_no_gradient_at_ignored_pixels(other_label):
    labels = np.where(LABELS == 1, IGNORE, other_label)
    gradient = jax.grad(compute_loss)(LOGITS, encode_targets(labels), "compact")
    assert np.isfinite(gradient).all()
    assert not gradient[labels == IGNORE].any()
