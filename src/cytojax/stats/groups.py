"""Hypothesis tests between conditions, on one value per subject.

statsmodels is imported inside the functions that use it, because it is slow to import.
"""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from cytojax.stats.linear import SIGNIFICANCE_LEVEL, assign_blocks, estimate_effect, select_matched_units

type _Pair = tuple[str, str]  # A tested condition and its control.

_TEST_COLUMNS = ["measure", "test", "statistic", "p_value", "normality_p", "equal_variance_p", "subjects", "note"]
_COMPARISON_COLUMNS = ["condition", "control", "difference", "p_value", "note"]
_T_TEST_COLUMNS = ["measure", "condition", "control", "difference", "low", "high", "p_value", "note"]


class _TestResult(NamedTuple):
    """An omnibus test and its post hoc tests."""

    name: str
    """The names of the tests and of the multiple-comparison correction."""
    statistic: float
    """The omnibus statistic."""
    p_value: float
    """The omnibus p-value."""
    pair_p_values: list[float]
    """The uncorrected p-value of each pair."""


def compare_measures(
    replicates: pd.DataFrame, measures: Sequence[str], control: str | None, *, ranks: bool = False
) -> dict[str, pd.DataFrame]:
    """Run `compare_groups` on several measures.

    Args:
        replicates: A table with the columns `condition`, `subject`, `batch` and `measures`. Rows with an empty
            condition are omitted.
        measures: The columns to compare. Those without values are omitted; if none has values, the last is reported.
        control: The name of the control, or `None` to compare all pairs of conditions.
        ranks: Whether to use rank tests even if the assumptions of ANOVA hold.

    Returns:
        The table `tests`, with one row per measure, and the table `comparisons`, with one row per measure and pair.
        The dictionary is empty if there are fewer than two conditions.
    """
    units = _prepare_units(replicates)
    if units["condition"].nunique() < 2:
        return {}
    tests = []
    comparisons = {}
    for measure in _select_nonempty_measures(units, measures) or measures[-1:]:
        test, comparisons[measure] = compare_groups(units.assign(value=units[measure]), control, ranks=ranks)
        tests.append({"measure": measure} | test)
    return {
        "tests": pd.DataFrame(tests, columns=_TEST_COLUMNS),
        "comparisons": pd.concat(comparisons, names=["measure"]).reset_index("measure").reset_index(drop=True),
    }


def compare_groups(
    units: pd.DataFrame, control: str | None, *, ranks: bool = False
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Test all conditions together and in pairs, selecting the tests by their assumptions.

    Normal residuals of equal variance get ANOVA with Bonferroni's correction. Other values get Kruskal–Wallis, then
    Mann–Whitney with Holm's correction. With several blocks, an ANOVA of the ranks replaces both rank tests.

    Args:
        units: One row per subject and condition, with the columns `condition`, `block` and `value`.
        control: The name of the control, or `None` to compare all pairs of conditions.
        ranks: Whether to use rank tests without checking the assumptions of ANOVA.

    Returns:
        The omnibus test as a row of the `tests` table, and a table with one row per pair and the columns `condition`,
        `control`, `difference`, `p_value` (corrected) and `note`. A pair that cannot be tested has NaN and a note.
    """
    from statsmodels.stats.multitest import multipletests

    pairs = _list_pairs(units, control)
    units = units.dropna(subset="value")
    comparisons = pd.DataFrame(pairs, columns=["condition", "control"]).reindex(columns=_COMPARISON_COLUMNS)
    comparisons["note"] = [select_matched_units(units, *pair)[1] for pair in pairs]
    is_testable = comparisons["note"] == ""
    testable_pairs = list(itertools.compress(pairs, is_testable))
    units = units[units["condition"].isin({name for pair in testable_pairs for name in pair})]
    if units["value"].nunique() < 2:
        return {"note": "there is nothing to compare"}, comparisons.replace({"note": {"": "every value is the same"}})

    groups = {name: values.to_numpy() for name, values in units.groupby("condition")["value"]}
    with warnings.catch_warnings(action="ignore"):  # A test for which a group is too small gives NaN.
        model = _BlockModel(units)
        comparisons.loc[is_testable, "difference"] = [model.estimate_contrast(*pair)[0] for pair in testable_pairs]
        assumption_p_values = {}
        if not ranks:
            assumption_p_values["normality_p"] = model.compute_normality_p_value()
            assumption_p_values["equal_variance_p"] = stats.levene(*groups.values(), center="mean").pvalue
        use_ranks = ranks or any(p_value < SIGNIFICANCE_LEVEL for p_value in assumption_p_values.values())
        if not use_ranks:
            result = model.run_anova("ANOVA; Bonferroni", testable_pairs)
        elif units["block"].nunique() > 1:
            rank_model = _BlockModel(units.assign(value=units["value"].rank()))
            result = rank_model.run_anova("ANOVA of ranks; Holm", testable_pairs)
        else:
            result = _run_rank_tests(groups, testable_pairs)
            comparisons.loc[is_testable, "note"] = _describe_rank_test_limits(groups, testable_pairs)
    correction = "holm" if use_ranks else "bonferroni"
    comparisons.loc[is_testable, "p_value"] = multipletests(result.pair_p_values, method=correction)[1]
    test = {
        "test": result.name,
        "statistic": result.statistic,
        "p_value": result.p_value,
        **assumption_p_values,
        "subjects": len(units),
        "note": "",
    }
    return test, comparisons


def run_t_tests(replicates: pd.DataFrame, measures: Sequence[str], control: str | None) -> pd.DataFrame:
    """Run Student's t-test on each measure and pair of conditions, matched on their common subjects or batches.

    Args:
        replicates: A table with the columns `condition`, `subject`, `batch` and `measures`. Rows with an empty
            condition are omitted.
        measures: The columns to compare. Those without values are omitted.
        control: The name of the control, or `None` to compare all pairs of conditions.

    Returns:
        A table with the columns `measure`, `condition`, `control`, `difference`, its 95% confidence limits `low` and
        `high`, `p_value` with Holm's correction within the measure, and `note`. A pair that cannot be tested has NaN
        and a note.
    """
    from statsmodels.stats.multitest import multipletests

    units = _prepare_units(replicates)
    pairs = _list_pairs(units, control)
    rows = [
        _run_t_test(units, measure, *pair) for measure in _select_nonempty_measures(units, measures) for pair in pairs
    ]
    table = pd.DataFrame(rows, columns=_T_TEST_COLUMNS)
    for _, p_values in table.dropna(subset="p_value").groupby("measure")["p_value"]:
        table.loc[p_values.index, "p_value"] = multipletests(p_values, method="holm")[1]
    return table


def _run_t_test(units: pd.DataFrame, measure: str, condition: str, control: str) -> dict[str, Any]:
    """Return the uncorrected t-test of `measure` between `condition` and `control`, as a table row."""
    units = units.dropna(subset=measure)
    is_matched, note = select_matched_units(units, condition, control)
    row = {"measure": measure, "condition": condition, "control": control, "note": note}
    if note:
        return row
    units = units[is_matched]
    effect = estimate_effect(units[[measure]].to_numpy(), units["condition"] == condition, units["block"])
    difference = effect.size.item()
    margin = effect.margin.item()
    return row | {
        "difference": difference,
        "low": difference - margin,
        "high": difference + margin,
        "p_value": effect.p_value.item(),
    }


def _run_rank_tests(groups: dict[str, np.ndarray], pairs: list[_Pair]) -> _TestResult:
    """Run the Kruskal–Wallis test on all `groups`, and the Mann–Whitney test on each of `pairs`."""
    omnibus = stats.kruskal(*groups.values())
    pair_p_values = [stats.mannwhitneyu(groups[condition], groups[control]).pvalue for condition, control in pairs]
    return _TestResult("Kruskal–Wallis; Mann–Whitney with Holm", omnibus.statistic, omnibus.pvalue, pair_p_values)


def _describe_rank_test_limits(groups: dict[str, np.ndarray], pairs: list[_Pair]) -> list[str]:
    """Return a note for each of `pairs`, which is empty unless its `groups` are too small to reach significance."""
    notes = []
    for condition, control in pairs:
        tested_count = len(groups[condition])
        min_p_value = 2 / math.comb(tested_count + len(groups[control]), tested_count)
        can_be_significant = min_p_value * len(pairs) < SIGNIFICANCE_LEVEL
        notes.append("" if can_be_significant else "too few subjects for a rank test to reach significance")
    return notes


def _prepare_units(replicates: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `replicates` that have a condition, with a `block` column."""
    units = replicates[replicates["condition"] != ""]
    return units.assign(block=assign_blocks(units))


def _select_nonempty_measures(units: pd.DataFrame, measures: Sequence[str]) -> list[str]:
    """Return the `measures` that have at least one value in `units`."""
    return [measure for measure in measures if units[measure].notna().any()]


def _list_pairs(units: pd.DataFrame, control: str | None) -> list[_Pair]:
    """Pair each condition of `units` with `control`, or without a control with each condition that precedes it."""
    conditions = list(dict.fromkeys(units["condition"]))
    if control:
        return [(condition, control) for condition in conditions if condition != control]
    return list(itertools.combinations(reversed(conditions), 2))


class _BlockModel:
    """A least-squares model of the `value` column, with a mean per condition and an offset per block."""

    def __init__(self, units: pd.DataFrame) -> None:
        from statsmodels.regression.linear_model import OLS

        condition_indicators = pd.get_dummies(units["condition"], dtype=float)
        block_indicators = pd.get_dummies(units["block"], dtype=float).to_numpy()
        values = units["value"].to_numpy(float)
        self._conditions = condition_indicators.columns
        self._full_fit = OLS(values, np.hstack([condition_indicators, block_indicators[:, 1:]])).fit()
        self._null_fit = OLS(values, block_indicators).fit()

    def compute_normality_p_value(self) -> float:
        """Test the residuals by Kolmogorov–Smirnov, with Lilliefors' correction for an estimated mean and variance."""
        from statsmodels.stats.diagnostic import lilliefors

        _, p_value = lilliefors(self._full_fit.resid)
        return p_value

    def estimate_contrast(self, condition: str, control: str) -> tuple[float, float]:
        """Return the mean of `condition` minus that of `control`, and the uncorrected p-value of this difference."""
        contrast = np.zeros(len(self._full_fit.params))
        contrast[self._conditions.get_loc(condition)] = 1
        contrast[self._conditions.get_loc(control)] = -1
        result = self._full_fit.t_test(contrast)
        return result.effect.item(), result.pvalue.item()

    def run_anova(self, name: str, pairs: list[_Pair]) -> _TestResult:
        """Run the F-test of the conditions and the t-test of each of `pairs`, and label the result with `name`."""
        statistic, p_value, _ = self._full_fit.compare_f_test(self._null_fit)
        return _TestResult(name, statistic, p_value, [self.estimate_contrast(*pair)[1] for pair in pairs])
