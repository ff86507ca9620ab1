"""Fit the classifier: select features by a forward search, and then fit a Gaussian mixture to each class."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from cytojax import ops
from cytojax.assays.texture import kernels
from cytojax.assays.texture.model import Classifier, Standardiser
from cytojax.assays.texture.settings import DecisionRule, SelectionMethod
from cytojax.stats.design import TwoGroupDesign
from cytojax.stats.validation import split_subject_folds

_MAX_SELECTED_COUNT = 8
_MAX_STEPS_WITHOUT_IMPROVEMENT = 2
_MAX_COMPONENT_COUNT = 4
_MIN_ROWS_PER_DIMENSION = 10
_INNER_FOLD_COUNT = 5
_RESTART_COUNT = 3
_MIN_PADDED_ROW_COUNT = 64


class _TrainSet(NamedTuple):
    """The rows of a fit as float32, padded with rows of zero weight."""

    scores: np.ndarray
    """`(rows, features)` standard scores."""
    row_weights: np.ndarray
    """`(rows,)` weights from the design."""
    class_weights: np.ndarray
    """`(2, rows)` weights in the control class and the tested class. Each sums to its class's row count."""


def fit_classifier(
    features: np.ndarray,
    design: TwoGroupDesign,
    *,
    selection: SelectionMethod = "bic",
    rule: DecisionRule = "likelihood",
    seed: int = 0,
) -> Classifier:
    """Select features by cross-validation over the subjects, and each class's 1 to 4 components by AIC.

    Args:
        features: `(rows, features)` values, with NaN for a missing one.
        design: The class, subject and batch of each row.
        selection: See `Settings.selection`.
        rule: See `Settings.rule`.
        seed: Seeds the inner folds and the mixtures.

    Returns:
        The fitted classifier.
    """
    standardiser = Standardiser.from_features(features)
    class_weights = _pad_rows(np.column_stack([~design.label, design.label]) * design.weights[:, None]).T
    class_weights *= np.bincount(design.label, minlength=2)[:, None] / class_weights.sum(axis=1, keepdims=True)
    train_set = _TrainSet(_pad_rows(standardiser(features)), _pad_rows(design.weights), class_weights)

    columns = standardiser.usable_columns
    if selection != "all" and columns:
        folds = [
            _pad_rows(fold) for fold in split_subject_folds(design, _INNER_FOLD_COUNT, np.random.default_rng(seed))
        ]
        if selection == "bic":
            columns = _select_features(train_set, columns, folds, rule)
        else:
            fold_selections = [_select_features(train_set, columns, [fold], rule) for fold in folds]
            columns = sorted(set().union(*fold_selections))
    whitening, mixtures = _fit_mixtures(train_set, columns, seed)
    return Classifier(standardiser, columns, whitening, mixtures, rule)


def _pad_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` as float32, zero-padded to a power of 2, so that folds and studies share compiled programs."""
    padded_count = max(_MIN_PADDED_ROW_COUNT, 1 << (len(rows) - 1).bit_length())
    padded = np.zeros((padded_count, *rows.shape[1:]), np.float32)
    padded[: len(rows)] = rows
    return padded


def _take_padded_columns(scores: np.ndarray, columns: list[int], width: int) -> np.ndarray:
    """Return the `columns` of `scores`, followed by columns of zeros up to `width`. Those change no decision."""
    return np.pad(scores[:, columns], ((0, 0), (0, width - len(columns))))


def _select_features(
    train_set: _TrainSet, candidates: list[int], folds: Sequence[np.ndarray], rule: DecisionRule
) -> list[int]:
    """Greedily add the `candidates` that best predict the held-out `folds`, and return the set with the lowest BIC."""
    fold_masks = np.zeros((_INNER_FOLD_COUNT, len(train_set.scores)), np.float32)
    fold_masks[: len(folds)] = folds
    held_out_weights = train_set.row_weights * fold_masks.sum(axis=0)
    penalty_per_feature = np.log(max(2, held_out_weights.sum()))
    control_weights, tested_weights = train_set.class_weights
    signs = np.sign(tested_weights - control_weights)

    selected: list[int] = []
    best_bic = np.inf
    best_count = 0
    for count in range(1, min(_MAX_SELECTED_COUNT, len(candidates)) + 1):
        penalty = count * penalty_per_feature
        if len(selected) - best_count >= _MAX_STEPS_WITHOUT_IMPROVEMENT or penalty >= best_bic:
            break
        selected_scores = _take_padded_columns(train_set.scores, selected, _MAX_SELECTED_COUNT - 1)
        decisions = kernels.cross_validate_candidates(
            selected_scores, train_set.scores, train_set.class_weights, fold_masks, rule=rule
        )
        # The deviance replaces the error count, which ties too often and varies widely between folds.
        deviances = 2 * (np.logaddexp(0, -np.asarray(decisions) * signs) @ held_out_weights)
        remaining = [column for column in candidates if column not in selected]
        best_column = min(remaining, key=deviances.__getitem__)
        selected.append(best_column)
        bic = deviances[best_column] + penalty
        if bic < best_bic:
            best_bic = bic
            best_count = count
    return selected[:best_count]


def _fit_mixtures(
    train_set: _TrainSet, columns: list[int], seed: int
) -> tuple[np.ndarray, tuple[ops.Mixture, ops.Mixture]]:
    """Return the whitening matrix of `columns`, and for each class the mixture with the lowest AIC."""
    column_count = len(columns)
    # Padding to one of two widths lets fits with any number of columns share compiled programs.
    width = _MAX_SELECTED_COUNT if column_count <= _MAX_SELECTED_COUNT else train_set.scores.shape[1]
    scores = _take_padded_columns(train_set.scores, columns, width)
    points, whitening = jax.device_get(kernels.whiten_features(scores, train_set.class_weights))

    class_sizes = train_set.class_weights.sum(axis=1)
    supported_component_count = class_sizes.min() // (_MIN_ROWS_PER_DIMENSION * (column_count + 1))
    fits = []
    for component_count in range(1, int(np.clip(supported_component_count, 1, _MAX_COMPONENT_COUNT)) + 1):
        padded_fit = kernels.fit_class_mixtures(
            jax.random.key(seed),
            points,
            train_set.class_weights,
            component_count=component_count,
            restart_count=_RESTART_COUNT,
        )
        fit = jax.device_get(padded_fit)
        means = fit.means[..., :column_count]
        fits.append(fit._replace(means=means, covariances=fit.covariances[..., :column_count, :column_count]))
    control_fit_index, tested_fit_index = np.argmin([ops.gmm_aic(fit, class_sizes) for fit in fits], axis=0)
    control_mixture = kernels.select_class_mixture(fits[control_fit_index], 0)
    tested_mixture = kernels.select_class_mixture(fits[tested_fit_index], 1)
    return whitening[:column_count, :column_count], (control_mixture, tested_mixture)
