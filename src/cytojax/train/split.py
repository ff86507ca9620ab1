"""Splits by subject, and the check for examples that a model has already seen."""

import warnings
from collections.abc import Sequence

import numpy as np

from cytojax.errors import InputError
from cytojax.runtime.checkpoints import Card

_MIN_CROSS_VALIDATION_GROUPS = 3


def select_validation_examples(groups: Sequence[str], has_class: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Select whole groups for validation, so that it shows some class and no class is missing from training.

    Args:
        groups: Each example's subject or other group key.
        has_class: `(examples, classes)` booleans.
        fraction: The target fraction of groups. At least one is selected, and at least one is left.
        seed: Seeds the order in which groups are considered.

    Returns:
        `(examples,)` booleans, true for validation.

    Raises:
        InputError: There is only one group.
    """
    group_names, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(group_names)
    if group_count < 2:
        raise InputError(
            "training needs at least two subjects, or two different files if none is named, because one is held out"
        )
    group_has_class = np.zeros((group_count, has_class.shape[1]), bool)
    np.logical_or.at(group_has_class, group_indices, has_class)
    order = np.random.default_rng(seed).permutation(group_count)
    target_count = min(group_count - 1, max(1, round(fraction * group_count)))
    is_selected = np.zeros(group_count, bool)
    for group in order:
        is_remaining = ~is_selected & (np.arange(group_count) != group)
        has_unique_class = (group_has_class[group] & ~group_has_class[is_remaining].any(axis=0)).any()
        # The first group selected must show a class, if any group does.
        is_informative = is_selected.any() or group_has_class[group].any() or not group_has_class.any()
        is_selected[group] = is_selected.sum() < target_count and is_informative and not has_unique_class
    if not is_selected.any():
        is_selected[order[np.argmin(group_has_class[order].sum(axis=1))]] = True
    return is_selected[group_indices]


def assign_folds(groups: Sequence[str], has_class: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Assign whole groups to cross-validation folds, stratified by the combination of classes in each example.

    Args:
        groups: Each example's subject or other group key.
        has_class: `(examples, classes)` booleans.
        fold_count: The number of folds, which is lowered to the number of groups.
        seed: Seeds the assignment.

    Returns:
        `(examples,)` consecutive fold indices from 0.

    Raises:
        InputError: There are fewer than three groups.
    """
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    group_count = len(set(groups))
    if group_count < _MIN_CROSS_VALIDATION_GROUPS:
        raise InputError(
            f"folds={fold_count} needs at least {_MIN_CROSS_VALIDATION_GROUPS} subjects or files, not {group_count}; "
            "--folds 0 disables cross-validation"
        )
    fold_count = min(fold_count, group_count)
    _, strata, stratum_sizes = np.unique(has_class, axis=0, return_inverse=True, return_counts=True)
    splitter_type = StratifiedGroupKFold if stratum_sizes.max() >= fold_count else GroupKFold
    splitter = splitter_type(fold_count, shuffle=True, random_state=seed)
    folds = np.zeros(len(groups), int)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A rare stratum cannot be in every fold.
        for fold, (_, test_indices) in enumerate(splitter.split(folds, strata, groups)):
            folds[test_indices] = fold
    return np.unique(folds, return_inverse=True)[1]


def is_in_training_data(card: Card, *, fingerprint: str, name: str = "", subject: str = "") -> bool:
    """Return whether a model, or one that it was fine-tuned from, was trained or validated on an example.

    Args:
        card: The model's card.
        fingerprint: The digest of the example's pixels.
        name: The example's name. It is compared only if the card has no fingerprints, which are optional in format 1.
        subject: The example's subject. Another image of a training subject counts as seen.
    """
    record = card.training_data
    if "fingerprints" in record:
        return fingerprint in record["fingerprints"] or subject in record.get("subjects", [])
    return not {name, subject}.isdisjoint(record["training"] + record["validation"])


def describe_leakage(is_seen: Sequence[bool], noun: str) -> list[str]:
    """Return a note if any `is_seen` is true, where each entry stands for one scored `noun`; or else no note."""
    if not any(is_seen):
        return []
    return [
        f"The model was trained or validated on {sum(is_seen)} of these {noun}s, or on their subjects, "
        "so the scores are optimistic."
    ]
