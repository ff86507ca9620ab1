"""The experimental design of a comparison between a tested condition and its control."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cytojax.errors import InputError

MIN_SUBJECTS = 3
"""The minimum number of subjects in each condition of a contrast."""

_MIN_BATCH_WEIGHT = 1e-6


@dataclass(frozen=True)
class TwoGroupDesign:
    """The condition, subject and batch of each row of a feature table.

    The statistical unit is one subject in one condition and one batch, regardless of its number of rows.
    """

    label: np.ndarray
    """`(row_count,)` booleans: true for the tested condition and false for the control."""
    subject: np.ndarray
    """`(row_count,)` non-negative integer codes of the subjects."""
    batch: np.ndarray
    """`(row_count,)` non-negative integer codes of the batches."""

    @classmethod
    def from_arrays(cls, label: ArrayLike, subject: ArrayLike, batch: ArrayLike | None = None) -> "TwoGroupDesign":
        """Create a design from arbitrary subject and batch names.

        Args:
            label: `(row_count,)` values that are true for the tested condition.
            subject: `(row_count,)` sortable subject names.
            batch: `(row_count,)` sortable batch names. By default all rows are in one batch.

        Returns:
            The design, with subjects and batches numbered in the sorted order of their names.
        """
        label = np.asarray(label, bool)
        if batch is None:
            batch = np.zeros(len(label))
        subject_codes = np.unique(np.asarray(subject), return_inverse=True)[1]
        batch_codes = np.unique(np.asarray(batch), return_inverse=True)[1]
        return cls(label, subject_codes, batch_codes)

    def __getitem__(self, rows: np.ndarray) -> "TwoGroupDesign":
        """Return the design of `rows`, which is a boolean mask or an array of indices."""
        return TwoGroupDesign(self.label[rows], self.subject[rows], self.batch[rows])

    @cached_property
    def unit_index(self) -> np.ndarray:
        """The `(row_count,)` index of each row's unit. Units are sorted by subject, then batch, then label."""
        key = (self.subject * (self.batch.max() + 1) + self.batch) * 2 + self.label
        return np.unique(key, return_inverse=True)[1]

    @cached_property
    def units(self) -> "TwoGroupDesign":
        """The design with one row per unit."""
        first_rows = np.unique(self.unit_index, return_index=True)[1]
        return self[first_rows]

    @cached_property
    def weights(self) -> np.ndarray:
        """The `(row_count,)` row weights, which sum to the number of units.

        Within each batch both conditions have the same total weight, so the batch carries no information about the
        label, and the units of one condition have equal weights. A batch that lacks a condition has negligible weight.
        """
        batch = self.units.batch
        label = self.units.label.astype(int)
        unit_counts = np.zeros((batch.max() + 1, 2))
        np.add.at(unit_counts, (batch, label), 1)
        batch_weights = unit_counts.prod(axis=1)[batch] / unit_counts.sum(axis=1)[batch] + _MIN_BATCH_WEIGHT
        unit_weights = batch_weights / unit_counts[batch, label]
        rows_per_unit = np.bincount(self.unit_index)
        return (unit_weights / unit_weights.mean() / rows_per_unit)[self.unit_index]

    def compute_unit_means(self, values: np.ndarray) -> np.ndarray:
        """Average the rows of each unit, ignoring NaN.

        Args:
            values: A `(row_count,)` or `(row_count, column_count)` array.

        Returns:
            A `(unit_count,)` or `(unit_count, column_count)` array, in the order of `units`.
        """
        means = pd.DataFrame(values).groupby(self.unit_index).mean().to_numpy()
        return means.reshape(-1, *values.shape[1:])

    def count_subjects(self) -> tuple[int, int]:
        """Count the distinct subjects of each condition.

        Returns:
            The count for the control, and the count for the tested condition.
        """
        return len(np.unique(self.subject[~self.label])), len(np.unique(self.subject[self.label]))


def select_contrast(table: pd.DataFrame, condition: str, control: str) -> tuple[np.ndarray, TwoGroupDesign]:
    """Select the rows of two conditions, from the batches that contain both.

    Args:
        table: A table with the columns `condition`, `subject` and `batch`.
        condition: The name of the tested condition.
        control: The name of the control.

    Returns:
        The positional indices of the selected rows, and their design.

    Raises:
        InputError: If `control` has no rows, no batch contains both conditions, or either has fewer than
            `MIN_SUBJECTS` subjects. The message is worded for the `note` column of the contrast's result.
    """
    is_tested = table["condition"] == condition
    is_control = table["condition"] == control
    if not is_control.any():
        raise InputError("no sample of the control could be measured")
    batches = table["batch"]
    is_matched = batches.isin(batches[is_tested]) & batches.isin(batches[is_control])
    if not is_matched.any():
        raise InputError("confounded: it shares no batch with the control")
    indices = np.flatnonzero(is_matched & (is_tested | is_control))
    design = TwoGroupDesign.from_arrays(is_tested.iloc[indices], table["subject"].iloc[indices], batches.iloc[indices])
    control_count, tested_count = design.count_subjects()
    if min(control_count, tested_count) < MIN_SUBJECTS:
        raise InputError(
            f"too few subjects: {tested_count} against {control_count} controls, and each needs {MIN_SUBJECTS}"
        )
    return indices, design
