"""Tests of the hypothesis tests between conditions, against SciPy, statsmodels and pingouin."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm

from cytojax.stats.groups import compare_groups, compare_measures, run_t_tests
from cytojax.stats.linear import assign_blocks, compute_mean_interval, estimate_effect
from cytojax.stats.repeated import find_departure, run_repeated_anova


def make_units(means, subject_count=6, seed=0, paired=False, std=1):
    """Return one row per condition of `means` and subject. With `paired`, subjects have offsets and all conditions."""
    rng = np.random.default_rng(seed)
    rows = [
        (condition, str(index) if paired else f"{condition}{index}", "")
        for condition in means
        for index in range(subject_count)
    ]
    units = pd.DataFrame(rows, columns=["condition", "subject", "batch"])
    subject_offsets = rng.normal(0, 5, subject_count)
    units["value"] = units["condition"].map(means) + std * rng.normal(size=len(units))
    if paired:
        units["value"] += np.tile(subject_offsets, len(means))
    return units.assign(block=assign_blocks(units))


def split_values(units):
    """Return the values of each condition of `units`, in sorted order of the conditions."""
    return [values.to_numpy() for _, values in units.groupby("condition")["value"]]


@given(seed=st.integers(0, 1000), subject_count=st.integers(2, 9), paired=st.booleans())
def test_estimate_effect_matches_scipy_t_test(seed, subject_count, paired):
    units = make_units({"a": 0, "b": 1}, subject_count, seed, paired)
    effect = estimate_effect(units[["value"]].to_numpy(), (units["condition"] == "b").to_numpy(), units["block"])
    control, tested = split_values(units)
    expected = stats.ttest_rel(tested, control) if paired else stats.ttest_ind(tested, control)
    np.testing.assert_allclose(effect.p_value, [expected.pvalue])
    np.testing.assert_allclose(effect.size + effect.margin * [-1, 1], expected.confidence_interval())


def test_estimate_effect_omits_missing_values_and_gives_nan_for_constant_column():
    doses = np.repeat([0, 50, 100, 200.0], 3)
    values = np.random.default_rng(0).normal(size=(12, 3))
    values[:4, 1] = np.nan
    values[:, 2] = 7
    effect = estimate_effect(values, doses, np.zeros(12))
    expected = stats.linregress(doses[4:], values[4:, 1])
    np.testing.assert_allclose([effect.size[1], effect.p_value[1]], [expected.slope, expected.pvalue])
    assert np.isnan(effect.p_value[2])


def test_compute_mean_interval_matches_scipy():
    mean, margin = compute_mean_interval(pd.DataFrame({"a": [1, 2, 6, np.nan]}))
    expected = stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    np.testing.assert_allclose([mean["a"] - margin["a"], mean["a"] + margin["a"]], expected)


def test_compare_groups_uses_anova_and_bonferroni_for_normal_values():
    units = make_units({"a": 0, "b": 1, "c": 3})
    test, comparisons = compare_groups(units, "a")
    a, b, c = split_values(units)
    assert test["test"] == "ANOVA; Bonferroni"
    np.testing.assert_allclose([test["statistic"], test["p_value"]], stats.f_oneway(a, b, c))
    assert test["equal_variance_p"] == pytest.approx(stats.levene(a, b, c, center="mean").pvalue)
    pooled_variance = np.mean([group.var(ddof=1) for group in (a, b, c)])
    t_statistic = (c.mean() - a.mean()) / np.sqrt(2 * pooled_variance / 6)
    assert comparisons["p_value"][1] == pytest.approx(2 * 2 * stats.t.sf(t_statistic, 15))


def test_compare_groups_without_control_tests_every_pair():
    units = make_units({"a": 0, "b": 1, "c": 3})
    _, comparisons = compare_groups(units, None)
    assert comparisons[["condition", "control"]].to_numpy().tolist() == [["c", "b"], ["c", "a"], ["b", "a"]]
    expected = ols("value ~ condition", units).fit().t_test_pairwise("condition", method="bonferroni").result_frame
    expected = expected.loc[["c-b", "c-a", "b-a"]]
    np.testing.assert_allclose(comparisons[["difference", "p_value"]], expected[["coef", "pvalue-bonferroni"]])


def test_compare_groups_uses_rank_tests_and_holm_for_skewed_values():
    units = make_units({"a": 0, "b": 1, "c": 3})
    units["value"] = np.exp(2 * units["value"])
    test, comparisons = compare_groups(units, "a")
    a, b, c = split_values(units)
    assert test["p_value"] == pytest.approx(stats.kruskal(a, b, c).pvalue)
    expected = [stats.mannwhitneyu(b, a).pvalue, 2 * stats.mannwhitneyu(c, a).pvalue]
    np.testing.assert_allclose(comparisons["p_value"], expected)


def test_compare_groups_uses_anova_of_ranks_with_several_blocks():
    units = make_units({"a": 0, "b": 1, "c": 3}, paired=True)
    test, _ = compare_groups(units, "a", ranks=True)
    expected = anova_lm(ols("value.rank() ~ block + condition", units).fit()).loc["condition"]
    assert test["test"] == "ANOVA of ranks; Holm"
    np.testing.assert_allclose([test["statistic"], test["p_value"]], expected[["F", "PR(>F)"]])


@pytest.mark.parametrize(("subject_count", "min_p_value"), [(3, 2 / 20), (4, 2 / 70)])
def test_compare_groups_notes_when_rank_test_cannot_be_significant(subject_count, min_p_value):
    _, comparisons = compare_groups(make_units({"a": 0, "b": 50}, subject_count), "a", ranks=True)
    assert comparisons["p_value"][0] == pytest.approx(min_p_value)
    assert ("too few subjects" in comparisons["note"][0]) == (min_p_value >= 0.05)


def test_compare_groups_pairs_subjects_that_are_in_every_condition():
    units = make_units({"a": 0, "b": 2}, paired=True)
    _, comparisons = compare_groups(units, "a")
    assert comparisons["p_value"][0] == pytest.approx(stats.ttest_rel(*split_values(units)).pvalue)


@pytest.mark.parametrize(
    ("units", "expected_note"),
    [
        (make_units({"a": 0, "b": 9}).assign(block=lambda units: units["condition"]), "confounded"),
        (make_units({"a": 0, "b": 9}, subject_count=1), "too few"),
        (make_units({"a": 0, "b": 0}, std=0), "the same"),
        (make_units({"a": np.nan, "b": 0}), "too few"),
    ],
    ids=["confounded", "one_subject", "constant", "missing_control"],
)
def test_compare_groups_gives_reason_for_untestable_pair(units, expected_note):
    _, comparisons = compare_groups(units, "a")
    assert np.isnan(comparisons["p_value"][0])
    assert expected_note in comparisons["note"][0]


def test_compare_measures_omits_empty_measures_and_rows_without_condition():
    replicates = make_units({"a": 0, "b": 2, "": 100}).assign(empty=np.nan)
    tables = compare_measures(replicates, ["empty", "value"], "a")
    _, a, b = split_values(replicates)
    for table in (tables["tests"], tables["comparisons"]):
        assert table["measure"].tolist() == ["value"]
        assert table["p_value"][0] == pytest.approx(stats.ttest_ind(a, b).pvalue)
    assert compare_measures(replicates[replicates["condition"] != "b"], ["value"], "a") == {}


def test_run_t_tests_matches_scipy_with_holm_correction():
    replicates = make_units({"a": 0, "b": 1, "c": 3, "d": np.nan})
    table = run_t_tests(replicates, ["value"], "a").set_index("condition")
    a, b, c, _ = split_values(replicates)
    for condition, values, holm_factor in [("b", b, 1), ("c", c, 2)]:
        expected = stats.ttest_ind(values, a)
        assert table["p_value"][condition] == pytest.approx(holm_factor * expected.pvalue)
        assert (table["low"][condition], table["high"][condition]) == pytest.approx(expected.confidence_interval())
    assert np.isnan(table["p_value"]["d"])
    assert "too few" in table["note"]["d"]


def test_run_repeated_anova_matches_pingouin():
    """The expected values are pingouin's `mixed_anova` of this input, and its epsilon of the residuals."""
    units = make_units({"a": 0, "b": 1, "c": 1}, subject_count=5)
    values = np.random.default_rng(1).normal(size=(15, 4)).cumsum(axis=1) ** 2 + np.outer(units["value"], range(4))
    condition, time, interaction = run_repeated_anova(values, units)
    np.testing.assert_allclose([condition["f"], condition["p_value"]], [1.33272, 0.300135], rtol=1e-4)
    np.testing.assert_allclose([time["f"], interaction["f"]], [7.838487, 1.496262], rtol=1e-4)
    np.testing.assert_allclose([interaction["epsilon"], interaction["df"]], [0.470515, 6 * 0.470515], rtol=1e-4)


def test_run_repeated_anova_matches_statsmodels_for_one_condition_with_sphericity():
    values = np.random.default_rng(0).normal(size=(10, 4)) + np.arange(4) / 3
    condition, time, _ = run_repeated_anova(values, make_units({"a": 0}, subject_count=10))
    long_table = pd.DataFrame(values).rename_axis(index="subject", columns="time").stack().reset_index(name="value")
    expected = AnovaRM(long_table, "value", "subject", within=["time"]).fit().anova_table.loc["time"]
    np.testing.assert_allclose([time["f"], time["df"], time["df_error"], time["p_value"]], expected)
    assert np.isnan(condition["p_value"])


def test_find_departure_rarely_reports_random_walks():
    units = make_units({"a": 0, "b": 0})
    false_positive_count = 0
    for seed in range(60):
        courses = pd.DataFrame(np.random.default_rng(seed).normal(size=(12, 30)).cumsum(axis=1))
        false_positive_count += "time" in find_departure(courses, units, "b", "a", test_count=1)
    assert false_positive_count <= 5


def test_find_departure_locates_step_change():
    units = make_units({"a": 0, "b": 0})
    courses = pd.DataFrame(0.1 * np.random.default_rng(59).normal(size=(12, 30)).cumsum(axis=1))
    is_tested = units["condition"] == "b"
    courses.loc[is_tested, 12:] += 9
    departure = find_departure(courses, units, "b", "a", test_count=3)
    assert departure["time"] == 12
    expected = stats.ttest_ind(courses[12][is_tested], courses[12][~is_tested])
    np.testing.assert_allclose(departure["p_value"], 3 * expected.pvalue)
