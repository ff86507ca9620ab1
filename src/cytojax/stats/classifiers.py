"""Two-group classifiers with the `Fit` signature of `cross_validate_decisions`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import sklearn
from scipy.spatial.distance import cdist
from sklearn.covariance import ledoit_wolf
from sklearn.svm import SVC

from cytojax.stats.design import TwoGroupDesign
from cytojax.stats.validation import Predict, compute_accuracy_and_auc, cross_validate_decisions, fit_standardiser

# An SVM's cost is quadratic in the number of rows, and the rows of one subject are highly correlated.
_MAX_TRAINING_ROWS = 300
_SEARCH_FOLD_COUNT = 4
_MAX_EXPLAINED_VARIANCE = 0.95
_COVARIANCE_RIDGE = 0.01


@dataclass(frozen=True)
class TunedSvm:
    """An SVM with the kernel exp(-d² / 2σ²) on standardised features, and its selected hyperparameters."""

    penalty: float
    """The regularisation parameter C."""
    sigma: float
    """The kernel width σ."""
    predict: Predict
    """The function from `(n, feature_count)` features to `(n, 1)` decision values."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the `(n,)` decision values of `(n, feature_count)` `features`."""
        return self.predict(features)[:, 0]


def fit_tuned_svm(
    features: np.ndarray,
    design: TwoGroupDesign,
    *,
    penalties: Sequence[float],
    sigmas: Sequence[float],
    weight_features: bool = False,
    seed: int = 0,
) -> TunedSvm:
    """Select an RBF-SVM's hyperparameters by cross-validation over the subjects of `design`, then fit all subjects.

    Args:
        features: A `(row_count, feature_count)` array. Over 300 rows are subsampled evenly within each unit.
        design: The design of the rows.
        penalties: The candidate values of C.
        sigmas: The candidate kernel widths.
        weight_features: Whether to scale each feature by √(1 + t²), so that many uninformative features do not mask a
            few informative ones.
        seed: The random seed of the cross-validation.

    Returns:
        The fitted classifier. Ties go to the widest kernel, then to the smallest penalty.
    """
    rows = _subsample_rows(design)
    features = features[rows]
    design = design[rows]
    penalties = sorted(penalties)
    sigmas = sorted(sigmas, reverse=True)
    best_index = 0
    if len(penalties) * len(sigmas) > 1:
        fit_grid = partial(_fit_svm_grid, penalties=penalties, sigmas=sigmas, weight_features=weight_features)
        decisions = cross_validate_decisions(fit_grid, features, design, folds=_SEARCH_FOLD_COUNT, seed=seed)
        best_index = _select_best_candidate(decisions, design)
    sigma_index, penalty_index = divmod(best_index, len(penalties))
    penalty = penalties[penalty_index]
    sigma = sigmas[sigma_index]
    return TunedSvm(penalty, sigma, _fit_svm_grid(features, design, [penalty], [sigma], weight_features))


def fit_fisher_discriminant(features: np.ndarray, design: TwoGroupDesign) -> Predict:
    """Fit Fisher's linear discriminant to the units' mean features, with Ledoit–Wolf shrinkage.

    Args:
        features: A `(row_count, feature_count)` array.
        design: The design of the rows.

    Returns:
        A function from `(n, feature_count)` features to `(n,)` projections. They are 0 midway between the conditions,
        and their unit is the within-condition standard deviation.
    """
    label = design.units.label
    means = design.compute_unit_means(features)
    standardise = fit_standardiser(means)
    means = standardise(means)
    control_centroid = means[~label].mean(axis=0)
    tested_centroid = means[label].mean(axis=0)
    residuals = means - np.where(label[:, None], tested_centroid, control_centroid)
    covariance, _ = ledoit_wolf(residuals, assume_centered=True)
    # With few subjects the covariance can be singular despite the shrinkage.
    covariance += _COVARIANCE_RIDGE * np.eye(len(covariance))
    direction = np.linalg.solve(covariance, tested_centroid - control_centroid)
    projected_std = np.sqrt(direction @ covariance @ direction)
    if projected_std > 0:
        direction /= projected_std
    midpoint = (control_centroid + tested_centroid) / 2
    return lambda rows: (standardise(rows) - midpoint) @ direction


def _fit_svm_grid(
    features: np.ndarray,
    design: TwoGroupDesign,
    penalties: Sequence[float],
    sigmas: Sequence[float],
    weight_features: bool,
) -> Predict:
    """Fit an SVM for each pair of `sigmas` and `penalties`. The result has a column per pair, in sigma-major order."""
    standardise = fit_standardiser(features)
    training_rows = standardise(features)
    feature_scales = _compute_feature_scales(training_rows, design) if weight_features else 1
    training_rows = training_rows * feature_scales
    training_distances = cdist(training_rows, training_rows, "sqeuclidean")
    dual_coefficients = np.zeros((len(sigmas), len(training_rows), len(penalties)))
    intercepts = np.zeros((len(sigmas), len(penalties)))
    # If no feature varies, the coefficients stay 0, and so does every decision.
    if training_rows.any():
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            for sigma_index, sigma in enumerate(sigmas):
                kernel = _compute_rbf_kernel(training_distances, sigma)
                for penalty_index, penalty in enumerate(penalties):
                    svm = SVC(C=penalty, kernel="precomputed").fit(kernel, design.label, design.weights)
                    dual_coefficients[sigma_index, svm.support_, penalty_index] = svm.dual_coef_[0]
                    intercepts[sigma_index, penalty_index] = svm.intercept_[0]

    def compute_decisions(rows: np.ndarray) -> np.ndarray:
        distances = cdist(standardise(rows) * feature_scales, training_rows, "sqeuclidean")
        decisions = [
            _compute_rbf_kernel(distances, sigma) @ coefficients + intercept
            for sigma, coefficients, intercept in zip(sigmas, dual_coefficients, intercepts, strict=True)
        ]
        return np.hstack(decisions)

    return compute_decisions


def _compute_rbf_kernel(squared_distances: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian kernel of width `sigma` at `squared_distances`."""
    return np.exp(-squared_distances / (2 * sigma**2))


def _select_best_candidate(decisions: np.ndarray, design: TwoGroupDesign) -> int:
    """Return the first column of the held-out `decisions` that maximises accuracy plus AUC minus hinge loss."""
    accuracy, auc = compute_accuracy_and_auc(design.compute_unit_means(decisions), design.units)
    # The hinge loss breaks the frequent ties in favour of a model whose decisions can be pooled across folds.
    margins = np.where(design.label[:, None], decisions, -decisions)
    hinge_loss = np.average(np.clip(1 - margins, 0, 2), axis=0, weights=design.weights)
    return int(np.argmax(np.round(accuracy + auc - hinge_loss, 9)))


def _compute_feature_scales(standardised: np.ndarray, design: TwoGroupDesign) -> np.ndarray:
    """Return √(1 + t²) over the units for each column of `standardised`, normalised to a mean square of 1."""
    means = design.compute_unit_means(standardised)
    signed_weights = np.where(design.units.label, 1, -1) * design.units.weights
    explained_variance = np.minimum((signed_weights @ means / len(means)) ** 2, _MAX_EXPLAINED_VARIANCE)
    squared_scales = 1 + len(means) * explained_variance / (1 - explained_variance)
    return np.sqrt(squared_scales / squared_scales.mean())


def _subsample_rows(design: TwoGroupDesign) -> np.ndarray:
    """Return evenly spaced row indices of each unit of `design`: at least one each, `_MAX_TRAINING_ROWS` in total."""
    row_count = len(design.label)
    unit_count = len(design.units.label)
    rows_per_unit = row_count if row_count <= _MAX_TRAINING_ROWS else max(1, _MAX_TRAINING_ROWS // unit_count)
    quantiles = (np.arange(rows_per_unit) + 0.5) / rows_per_unit
    selected_rows = []
    for unit in range(unit_count):
        rows = np.flatnonzero(design.unit_index == unit)
        selected_rows.append(rows[np.unique((quantiles * len(rows)).astype(int))])
    return np.concatenate(selected_rows)
