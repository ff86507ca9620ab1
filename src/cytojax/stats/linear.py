"""The linear effect of a condition or a dose on one value per subject, within the blocks of a study."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

SIGNIFICANCE_LEVEL = 0.05
"""The threshold below which a p-value is significant."""

_MIN_SUBJECTS_PER_CONDITION = 2


class Effect(NamedTuple):
    """Regression slopes. Each field has one entry per column of values, which is NaN where it is undefined."""

    size: np.ndarray
    """The slope, which for a binary predictor is the difference between the means."""
    margin: np.ndarray
    """The half-width of the 95% confidence interval."""
    p_value: np.ndarray
    """The two-sided p-value of the slope."""


def assign_blocks(units: pd.DataFrame) -> pd.Series:
    """Select the factor on which conditions are matched.

    Args:
        units: A table with the columns `condition`, `subject` and `batch`.

    Returns:
        The `subject` column if over half the rows have a subject that is in several conditions, otherwise `batch`.
    """
    condition_counts = units.groupby("subject")["condition"].transform("nunique")
    is_paired = (condition_counts > 1).mean() > 0.5
    return units["subject" if is_paired else "batch"]


def estimate_effect(values: np.ndarray, predictor: np.ndarray | pd.Series, blocks: np.ndarray | pd.Series) -> Effect:
    """Regress each column of `values` on `predictor`, with one intercept per block.

    For a binary predictor this is Student's t-test with one block, and the paired t-test with one block per subject.

    Args:
        values: A `(unit_count, column_count)` array. Non-finite values are omitted from their column's regression.
        predictor: `(unit_count,)` doses or indicators. Units with NaN are omitted.
        blocks: `(unit_count,)` block names.

    Returns:
        The slope of each column, with its confidence interval and p-value.
    """
    values = np.asarray(values, float)
    predictor = np.asarray(predictor, float)
    blocks = np.asarray(blocks)
    is_valid = np.isfinite(values) & np.isfinite(predictor)[:, None]
    x = pd.DataFrame(np.where(is_valid, predictor[:, None], np.nan))
    y = pd.DataFrame(np.where(is_valid, values, np.nan))
    block_counts = y.notna().groupby(blocks).any().sum()
    degrees_of_freedom = y.count() - block_counts - 1
    x -= x.groupby(blocks).transform("mean")
    y -= y.groupby(blocks).transform("mean")

    # A predictor that is constant within each block leaves only rounding error, and has no slope.
    x_sum_of_squares = (x**2).sum()
    tolerance = 1e-12 * np.nanmax(np.abs(predictor), initial=0) ** 2
    x_sum_of_squares = x_sum_of_squares.where(x_sum_of_squares > tolerance)
    slope = (x * y).sum() / x_sum_of_squares
    residual_variance = ((y - x * slope) ** 2).sum() / degrees_of_freedom.where(degrees_of_freedom > 0)
    standard_error = np.sqrt(residual_variance / x_sum_of_squares)
    t_statistic = (slope / standard_error).where(slope.abs() + standard_error > 0)
    return Effect(
        size=slope.to_numpy(),
        margin=np.asarray(stats.t.ppf(0.975, degrees_of_freedom) * standard_error),
        p_value=2 * stats.t.sf(t_statistic.abs(), degrees_of_freedom),
    )


def compute_mean_interval(values: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Compute the mean of each column with its 95% confidence interval, by Student's t distribution.

    Args:
        values: A table with one row per replicate. NaN is omitted.

    Returns:
        The means and the half-widths of their intervals, both indexed by column.
    """
    return values.mean(), values.sem() * stats.t.ppf(0.975, values.count() - 1)


def select_matched_units(units: pd.DataFrame, condition: str, control: str) -> tuple[pd.Series, str]:
    """Select the units of two conditions, from the blocks that contain both.

    Args:
        units: A table with the columns `condition` and `block`.
        condition: The name of the tested condition.
        control: The name of the control.

    Returns:
        A boolean mask over `units`, and the reason that the conditions cannot be compared, which is empty if they can.
    """
    is_tested = units["condition"] == condition
    is_control = units["condition"] == control
    blocks = units["block"]
    is_matched = blocks.isin(set(blocks[is_tested]) & set(blocks[is_control]))
    tested_count = (is_tested & is_matched).sum()
    control_count = (is_control & is_matched).sum()
    note = ""
    if is_tested.any() and is_control.any() and not is_matched.any():
        note = "confounded: the two share no batch, or no subject"
    elif min(tested_count, control_count) < _MIN_SUBJECTS_PER_CONDITION:
        note = (
            f"too few subjects with a value: {tested_count} against {control_count}, "
            f"and each needs {_MIN_SUBJECTS_PER_CONDITION}"
        )
    return is_matched & (is_tested | is_control), note
