"""Cross-validation by subject for any two-group classifier, and the scores of its decisions."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cytojax.stats.design import TwoGroupDesign

type Predict = Callable[[np.ndarray], np.ndarray]
"""A function from rows of features to decision values, which are positive for the tested condition."""
type Fit = Callable[[np.ndarray, TwoGroupDesign], Predict]
"""A training function. Every step that uses the labels, such as a grid search or feature selection, belongs in it."""


class ClassificationScores(NamedTuple):
    """The scores of a classifier over the units of a design."""

    balanced_accuracy: float
    """The mean of the sensitivity and the specificity, weighted by `TwoGroupDesign.weights`."""
    auc: float
    """The area under the ROC curve, with the same weights."""
    majority_rate: float
    """The fraction of units in the larger condition."""
    confusion: np.ndarray
    """`(2, 2)` unit counts, indexed by `[actual, predicted]`, with the control first."""


def split_subject_folds(design: TwoGroupDesign, fold_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Split the subjects into folds that are stratified by condition and batch.

    Args:
        design: The design of the rows.
        fold_count: The number of folds. It is reduced to the number of subjects in the smaller condition.
        rng: The generator that shuffles the subjects within each stratum.

    Returns:
        An iterator over `(row_count,)` boolean masks, each of which selects the held-out rows of one fold.
    """
    subjects, first_rows, subject_index = np.unique(design.subject, return_index=True, return_inverse=True)
    tested_fraction = np.bincount(subject_index, design.label) / np.bincount(subject_index)
    # The strata are the subjects in the control only, in both conditions, and in the tested condition only.
    stratum = np.select([tested_fraction == 0, tested_fraction < 1], [0, 1], 2)
    order = np.lexsort((rng.random(len(subjects)), design.batch[first_rows], stratum))
    fold_count = min(fold_count, *design.count_subjects())
    row_folds = np.argsort(order)[subject_index] % fold_count
    return (row_folds == fold for fold in range(fold_count))


def cross_validate_decisions(
    fit: Fit, features: np.ndarray, design: TwoGroupDesign, *, folds: int = 5, repeats: int = 1, seed: int = 0
) -> np.ndarray:
    """Compute each row's decision values with classifiers that were not trained on its subject.

    Args:
        fit: The training function, which is called once per fold and repetition.
        features: A `(row_count, feature_count)` array.
        design: The design of the rows.
        folds: The maximum number of folds.
        repeats: The number of repetitions, each with a different split.
        seed: The random seed of the splits.

    Returns:
        The `(row_count, ...)` held-out decision values, averaged over the repetitions.
    """
    rng = np.random.default_rng(seed)
    row_indices = []
    fold_decisions = []
    for _ in range(repeats):
        for is_test in split_subject_folds(design, folds, rng):
            predict = fit(features[~is_test], design[~is_test])
            row_indices.append(np.flatnonzero(is_test))
            fold_decisions.append(predict(features[is_test]))
    decisions = np.concatenate(fold_decisions)[np.argsort(np.concatenate(row_indices), kind="stable")]
    return decisions.reshape(len(features), repeats, *decisions.shape[1:]).mean(axis=1)


def score_decisions(decisions: np.ndarray, design: TwoGroupDesign) -> ClassificationScores:
    """Score a classifier by the mean decision value of each unit.

    Args:
        decisions: `(row_count,)` decision values, positive for the tested condition.
        design: The design of the rows.

    Returns:
        The scores over units.
    """
    unit_decisions = design.compute_unit_means(decisions)
    units = design.units
    confusion = np.bincount(2 * units.label + (unit_decisions > 0), minlength=4).reshape(2, 2)
    accuracy, auc = compute_accuracy_and_auc(unit_decisions[:, None], units)
    return ClassificationScores(
        balanced_accuracy=accuracy.item(),
        auc=auc.item(),
        majority_rate=float(confusion.sum(axis=1).max() / len(unit_decisions)),
        confusion=confusion,
    )


def compute_accuracy_and_auc(decisions: np.ndarray, units: TwoGroupDesign) -> tuple[np.ndarray, np.ndarray]:
    """Return the balanced accuracy and AUC of each column of `decisions`, which has one row per row of `units`.

    The values equal scikit-learn's with `sample_weight=units.weights`. Its metrics are not called, because a grid
    search scores every candidate in every fold, and their input validation costs over 100 times this computation.
    """
    tested = decisions[units.label]
    controls = decisions[~units.label]
    tested_weights = units.weights[units.label] / units.weights[units.label].sum()
    control_weights = units.weights[~units.label] / units.weights[~units.label].sum()
    accuracy = (tested_weights @ (tested > 0) + control_weights @ (controls <= 0)) / 2
    somers_d = [
        tested_weights @ np.sign(tested_column[:, None] - control_column) @ control_weights
        for tested_column, control_column in zip(tested.T, controls.T, strict=True)
    ]
    auc = (np.array(somers_d) + 1) / 2
    return np.clip(accuracy, 0, 1), np.clip(auc, 0, 1)


def fit_standardiser(features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a transform to zero mean and unit variance that imputes missing values with the mean.

    Args:
        features: The `(row_count, feature_count)` training rows. Non-finite values are ignored.

    Returns:
        A function that standardises `(n, feature_count)` rows. A feature that is constant or entirely missing in
        `features` always becomes 0.
    """
    finite = np.ma.masked_invalid(features)
    mean = finite.mean(axis=0).filled(0)
    std = finite.std(axis=0).filled(0)
    scale = np.where(std > 1e-9 * np.abs(mean), std, np.inf)
    return lambda rows: np.nan_to_num((rows - mean) / scale)
