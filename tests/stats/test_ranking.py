"""Tests of feature ranking by Welch's t² and Hotelling's T²."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats import multivariate

from cytojax.stats.design import TwoGroupDesign
from cytojax.stats.ranking import rank_features

LABEL = np.arange(60) >= 25
DESIGN = TwoGroupDesign.from_arrays(LABEL, np.arange(60))


def test_rank_features_matches_formulas_for_unequal_variances():
    """The expected values follow equations 4 and 5 of the spots assay's paper."""
    features = np.random.default_rng(0).normal(size=(60, 3)) * (1 + LABEL[:, None]) + LABEL[:, None]
    tested = features[LABEL]
    controls = features[~LABEL]
    difference = tested.mean(axis=0) - controls.mean(axis=0)
    covariance = np.cov(tested.T) / len(tested) + np.cov(controls.T) / len(controls)
    table = rank_features(pd.DataFrame(features), DESIGN)
    np.testing.assert_allclose(table.sort_values("feature")["t2"], difference**2 / np.diag(covariance))
    assert table["hotelling_t2"].iloc[-1] == pytest.approx(difference @ np.linalg.solve(covariance, difference))
    assert table["hotelling_t2"].iloc[0] == pytest.approx(table["t2"].iloc[0])


def test_rank_features_matches_statsmodels_for_equal_group_sizes():
    label = np.arange(40) >= 20
    features = np.random.default_rng(0).normal(size=(40, 4)) + np.outer(label, [0.2, 1, 0, 0.6])
    table = rank_features(pd.DataFrame(features), TwoGroupDesign.from_arrays(label, np.arange(40)))
    for rank in (2, 3, 4):
        best_features = features[:, table["feature"][:rank]]
        expected = multivariate.test_mvmean_2indep(best_features[label], best_features[~label])
        assert table["hotelling_t2"][rank - 1] == pytest.approx(expected.t2)


def test_rank_features_ranks_suppressor_above_weak_feature():
    common_noise, *noise = np.random.default_rng(0).normal(size=(4, 60))
    features = {
        "signal": common_noise + LABEL + 0.1 * noise[0],
        "suppressor": common_noise + 0.1 * noise[1],
        "weak": noise[2] + LABEL / 2,
    }
    assert rank_features(pd.DataFrame(features), DESIGN)["feature"].tolist() == ["signal", "suppressor", "weak"]


def test_rank_features_accepts_collinear_constant_and_missing_features():
    fractions = np.random.default_rng(0).dirichlet([5, 5, 5, 5], 60) + np.outer(LABEL, [0.1, -0.1, 0, 0])
    table = rank_features(pd.DataFrame(fractions).assign(constant=0.0, missing=np.nan), DESIGN)
    assert set(table["feature"][-2:]) == {"constant", "missing"}
    assert (np.diff(table["hotelling_t2"]) > -1e-6).all()
    # The fractions sum to 1, so the fourth adds no information.
    assert table["hotelling_t2"][2] == pytest.approx(table["hotelling_t2"][3])


def test_rank_features_limits_hotelling_t2_by_degrees_of_freedom():
    label = np.arange(8) >= 4
    features = np.random.default_rng(0).normal(size=(8, 25))
    features[:, 7] += 10 * label
    table = rank_features(pd.DataFrame(features), TwoGroupDesign.from_arrays(label, np.arange(8)))
    assert table["feature"][0] == 7
    assert table["hotelling_t2"].count() == 3


def test_rank_features_pairs_repeated_measures():
    rng = np.random.default_rng(0)
    baseline = 100 * rng.normal(size=10)
    change = rng.normal(1, 0.3, 10)
    design = TwoGroupDesign.from_arrays(np.repeat([0, 1], 10), np.tile(np.arange(10), 2))
    table = rank_features(pd.DataFrame({"a": np.concatenate([baseline, baseline + change])}), design)
    expected_t2 = len(change) * change.mean() ** 2 / change.var(ddof=1)
    assert table["t2"][0] == pytest.approx(expected_t2)
    assert table["hotelling_t2"][0] == pytest.approx(expected_t2)
