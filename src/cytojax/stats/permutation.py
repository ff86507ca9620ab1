"""A permutation test of whether features distinguish two conditions."""

from collections import defaultdict

import numpy as np
from scipy.spatial.distance import cdist

from cytojax.stats.design import TwoGroupDesign
from cytojax.stats.validation import fit_standardiser

_TIE_TOLERANCE = 1e-9


def permute_labels(units: TwoGroupDesign, permutation_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample label assignments that are exchangeable with the observed one under the null hypothesis.

    A subject in both conditions has its labels swapped with probability 0.5. The other subjects exchange labels as
    whole subjects, with those that occur in the same set of batches.

    Args:
        units: A design with one row per unit.
        permutation_count: The number of assignments.
        rng: The random generator.

    Returns:
        A `(permutation_count, unit_count)` boolean array.
    """
    labels = np.tile(units.label, (permutation_count, 1))
    subjects_by_batches: dict[tuple[int, ...], list[np.ndarray]] = defaultdict(list)
    for subject in np.unique(units.subject):
        unit_indices = np.flatnonzero(units.subject == subject)
        if len(set(units.label[unit_indices])) > 1:
            labels[:, unit_indices] ^= rng.random((permutation_count, 1)) < 0.5
        else:
            subjects_by_batches[tuple(np.unique(units.batch[unit_indices]))].append(unit_indices)
    for subjects in subjects_by_batches.values():
        first_units = [unit_indices[0] for unit_indices in subjects]
        unit_counts = [len(unit_indices) for unit_indices in subjects]
        subject_labels = rng.permuted(labels[:, first_units], axis=1)
        labels[:, np.concatenate(subjects)] = np.repeat(subject_labels, unit_counts, axis=1)
    return labels


def compute_permutation_p_value(
    features: np.ndarray, design: TwoGroupDesign, *, permutations: int = 9999, seed: int = 0
) -> float:
    """Test whether a classifier separates the conditions better than it separates permuted labels.

    The statistic is the leave-one-subject-out margin of an untuned least-squares RBF-SVM on the units' mean features.
    Its held-out decisions are linear in the labels, so a permutation needs no new fit.

    Args:
        features: A `(row_count, feature_count)` array.
        design: The design of the rows.
        permutations: The number of random permutations.
        seed: The random seed.

    Returns:
        The fraction of label assignments, including the observed one, whose margin is at least the observed margin.
    """
    units = design.units
    means = design.compute_unit_means(features)
    means = fit_standardiser(means)(means)
    kernel = np.exp(-cdist(means, means, "sqeuclidean") / (2 * means.shape[1]))
    inverse = np.linalg.inv(kernel + np.eye(len(kernel)))
    # This matrix maps the targets to the held-out decisions.
    hat_matrix = np.eye(len(kernel))
    for subject in np.unique(units.subject):
        indices = np.flatnonzero(units.subject == subject)
        hat_matrix[indices] -= np.linalg.solve(inverse[np.ix_(indices, indices)], inverse[indices])

    labels = np.vstack([units.label, permute_labels(units, permutations, np.random.default_rng(seed))])
    is_same_batch = units.batch[:, None] == units.batch
    targets = labels - labels @ (is_same_batch / is_same_batch.sum(axis=0))
    margins = np.sum((targets @ hat_matrix) * targets, axis=1)
    observed_margin = margins[0]
    return float(np.mean(margins >= observed_margin - _TIE_TOLERANCE))
