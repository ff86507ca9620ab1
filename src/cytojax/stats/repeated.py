"""Hypothesis tests on time courses, which have one row per subject and one column per time point."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, stats

from cytojax.stats.linear import SIGNIFICANCE_LEVEL, estimate_effect, select_matched_units

_MIN_RUN_LENGTH = 3  # The number of consecutive significant time points that make a departure.


def run_repeated_anova(values: np.ndarray, units: pd.DataFrame) -> list[dict[str, Any]]:
    """Run a mixed-design ANOVA of condition and time, with type III sums of squares as in SPSS.

    The Greenhouse–Geisser correction is applied unless Mauchly's test is defined and does not reject sphericity.
    statsmodels provides neither of them, nor a between-subjects factor.

    Args:
        values: A `(unit_count, time_count)` array without missing values.
        units: A table with one row per unit and the columns `condition` and `block`.

    Returns:
        Three rows, whose `effect` is `condition`, `time` and `condition × time`, with the keys `f`, `df`, `df_error`
        and `p_value`. The last two rows also have `sphericity_p` and the applied `epsilon`. An undefined value is NaN.
    """
    unit_count, time_count = values.shape
    terms = {
        "intercept": np.ones((unit_count, 1)),
        "condition": _encode_sum_contrasts(units["condition"]),
        "block": _encode_sum_contrasts(units["block"]),
    }
    unit_means = values.mean(axis=1, keepdims=True)
    time_contrasts = values @ linalg.helmert(time_count).T
    sphericity_p, epsilon = _check_sphericity(*_compute_residuals(time_contrasts, list(terms.values())))
    if sphericity_p >= SIGNIFICANCE_LEVEL:
        epsilon = 1
    sphericity = {"sphericity_p": sphericity_p, "epsilon": epsilon}
    return [
        {"effect": "condition"} | _run_f_test(unit_means, terms, "condition", epsilon=1),
        {"effect": "time"} | _run_f_test(time_contrasts, terms, "intercept", epsilon) | sphericity,
        {"effect": "condition × time"} | _run_f_test(time_contrasts, terms, "condition", epsilon) | sphericity,
    ]


def find_departure(
    courses: pd.DataFrame, units: pd.DataFrame, condition: str, control: str, test_count: int
) -> dict[str, Any]:
    """Find the time point from which a condition differs from its control.

    A departure starts three consecutive time points, or all that remain, whose t-tests are significant with the same
    sign. Testing many time points inflates the false positive rate, so the ANOVA of the complete time points must also
    find an effect of the condition or of its interaction with time.

    Args:
        courses: A table with one row per unit, whose column labels are the times. Values may be NaN.
        units: A table with the same index and the columns `condition` and `block`.
        condition: The name of the tested condition.
        control: The name of the control.
        test_count: The number of comparisons in the family, for Bonferroni's correction.

    Returns:
        The `time`, `difference`, corrected `p_value` and an empty `note`. Without a departure, only a `note` that gives
        the reason.
    """
    is_matched, note = select_matched_units(units, condition, control)
    if note:
        return {"note": note}
    courses = courses[is_matched]
    units = units[is_matched]
    complete_values = courses.dropna(axis=1).to_numpy()
    if complete_values.shape[1] < 2:
        return {"note": "fewer than two time points have a value from every subject"}

    condition_row, _, interaction_row = run_repeated_anova(complete_values, units)
    # Either of two effects suffices, which takes a further Bonferroni factor of 2.
    anova_p_value = 2 * np.fmin(condition_row["p_value"], interaction_row["p_value"]) * test_count
    if anova_p_value < SIGNIFICANCE_LEVEL:
        effect = estimate_effect(courses.to_numpy(), units["condition"] == condition, units["block"])
        p_values = effect.p_value * test_count
        signs = np.where(p_values < SIGNIFICANCE_LEVEL, np.sign(effect.size), 0)
        for index, time in enumerate(courses.columns.to_numpy()):
            if signs[index] != 0 and (signs[index : index + _MIN_RUN_LENGTH] == signs[index]).all():
                return {"time": time, "difference": effect.size[index], "p_value": p_values[index], "note": ""}
    return {"note": "no lasting difference"}


def _encode_sum_contrasts(factor: pd.Series) -> np.ndarray:
    """Return the `(unit_count, level_count - 1)` sum-to-zero coding of `factor`."""
    indicators = pd.get_dummies(factor, dtype=float).to_numpy()
    return indicators[:, 1:] - indicators[:, :1]


def _compute_residuals(responses: np.ndarray, terms: list[np.ndarray]) -> tuple[np.ndarray, int]:
    """Return the least-squares residuals of `responses` on the columns of `terms`, and their degrees of freedom."""
    design_matrix = np.hstack(terms)
    coefficients, _, rank, _ = np.linalg.lstsq(design_matrix, responses)
    return responses - design_matrix @ coefficients, len(responses) - int(rank)


def _run_f_test(
    responses: np.ndarray, terms: dict[str, np.ndarray], tested_term: str, epsilon: float
) -> dict[str, float]:
    """Test `tested_term` against the model with all `terms`, scaling both degrees of freedom by `epsilon`."""
    residuals, error_df = _compute_residuals(responses, list(terms.values()))
    other_terms = [columns for name, columns in terms.items() if name != tested_term]
    reduced_residuals, reduced_df = _compute_residuals(responses, other_terms)
    effect_df = reduced_df - error_df
    error_sum_of_squares = np.sum(residuals**2)
    f_statistic = np.nan
    if error_df > 0 and effect_df > 0 and error_sum_of_squares > 1e-20 * np.sum(responses**2):
        f_statistic = (np.sum(reduced_residuals**2) / error_sum_of_squares - 1) * error_df / effect_df
    df_scale = epsilon * responses.shape[1]
    return {
        "f": f_statistic,
        "df": df_scale * effect_df,
        "df_error": df_scale * error_df,
        "p_value": stats.f.sf(f_statistic, df_scale * effect_df, df_scale * error_df),
    }


def _check_sphericity(residuals: np.ndarray, error_df: int) -> tuple[float, float]:
    """Return Mauchly's p-value, or NaN, and the Greenhouse–Geisser epsilon of the time contrasts' `residuals`."""
    contrast_count = residuals.shape[1]
    eigenvalues = linalg.svdvals(residuals) ** 2
    epsilon = eigenvalues.sum() ** 2 / (contrast_count * np.sum(eigenvalues**2)) if eigenvalues.any() else 1
    if not (1 < contrast_count <= error_df and eigenvalues.min() > 0):
        return np.nan, epsilon
    bartlett_factor = error_df - (2 * contrast_count**2 + contrast_count + 2) / (6 * contrast_count)
    statistic = -bartlett_factor * np.log(eigenvalues / eigenvalues.mean()).sum()
    return stats.chi2.sf(statistic, contrast_count * (contrast_count + 1) / 2 - 1), epsilon
