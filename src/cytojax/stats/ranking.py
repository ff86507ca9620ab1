"""Rank features by how well they separate two conditions, individually and jointly."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from cytojax.stats.design import TwoGroupDesign
from cytojax.stats.validation import fit_standardiser


def rank_features(features: pd.DataFrame, design: TwoGroupDesign) -> pd.DataFrame:
    """Test each feature with Welch's t-test, and rank the features by backward elimination on Hotelling's T².

    Both statistics use one mean per unit, and are paired if every subject is in both conditions.

    Args:
        features: A table with one column per feature.
        design: The design of the rows.

    Returns:
        One row per feature, sorted by rank, with the columns `feature`, `control_mean`, `condition_mean`, `t2`,
        `p_value`, `rank` and `hotelling_t2`. Rank 1 is the feature that is eliminated last. `hotelling_t2` is that of
        the features up to the row's rank, or NaN with fewer than two degrees of freedom per feature.
    """
    means = design.compute_unit_means(features.to_numpy(float))
    label = design.units.label
    subject = design.units.subject
    # Units are sorted by subject and batch, so the rows of the two conditions are aligned in a paired design.
    is_paired = np.array_equal(subject[label], subject[~label])
    table = _run_univariate_tests(means[label], means[~label], is_paired)
    table.insert(0, "feature", features.columns)

    standardised = fit_standardiser(means)(means)
    tested = standardised[label]
    controls = standardised[~label]
    if is_paired:
        covariance = _estimate_mean_covariance(tested - controls)
        degrees_of_freedom = len(tested) - 1
    else:
        covariance = _estimate_mean_covariance(tested) + _estimate_mean_covariance(controls)
        degrees_of_freedom = len(tested) + len(controls) - 2
    order, hotelling_t2 = _run_backward_elimination(
        difference=tested.mean(axis=0) - controls.mean(axis=0),
        covariance=covariance,
        univariate_t2=table["t2"].fillna(-1).to_numpy(),
        max_feature_count=max(1, degrees_of_freedom // 2),
    )
    ranked = table.iloc[order].reset_index(drop=True)
    return ranked.assign(rank=np.arange(1, len(order) + 1), hotelling_t2=hotelling_t2)


def _run_univariate_tests(tested: np.ndarray, controls: np.ndarray, is_paired: bool) -> pd.DataFrame:
    """Return the means, t² and p-value of each column of `tested` against the same column of `controls`."""
    with warnings.catch_warnings(action="ignore"):  # A constant or entirely missing feature gives NaN.
        if is_paired:
            result = stats.ttest_rel(tested, controls, nan_policy="omit")
        else:
            result = stats.ttest_ind(tested, controls, equal_var=False, nan_policy="omit")
        return pd.DataFrame(
            {
                "control_mean": np.nanmean(controls, axis=0),
                "condition_mean": np.nanmean(tested, axis=0),
                "t2": result.statistic**2,
                "p_value": result.pvalue,
            }
        )


def _estimate_mean_covariance(rows: np.ndarray) -> np.ndarray:
    """Return the `(feature_count, feature_count)` covariance of the mean of `rows`."""
    return np.atleast_2d(np.cov(rows.T)) / len(rows)


def _run_backward_elimination(
    difference: np.ndarray, covariance: np.ndarray, univariate_t2: np.ndarray, max_feature_count: int
) -> tuple[list[int], list[float]]:
    """Repeatedly eliminate the feature whose removal lowers Hotelling's T² least.

    Args:
        difference: The `(feature_count,)` difference between the conditions' means.
        covariance: The covariance of `difference`.
        univariate_t2: Each feature's t². Among ties, the feature with the lowest value is eliminated.
        max_feature_count: The most features for which the sample supports a T². While more remain, all are tied.

    Returns:
        The feature indices from the last eliminated to the first, and T² just before each elimination.
    """

    def compute_hotelling_t2(indices: list[int]) -> float:
        if not indices:
            return 0
        # The pseudo-inverse permits features with a constant sum, such as the bins of a histogram.
        precision = np.linalg.pinv(covariance[np.ix_(indices, indices)], rtol=1e-10, hermitian=True)
        return float(difference[indices] @ precision @ difference[indices])

    remaining = np.argsort(univariate_t2, kind="stable").tolist()
    eliminated = []
    hotelling_t2 = []
    while remaining:
        if len(remaining) > max_feature_count:
            hotelling_t2.append(np.nan)
            eliminated.append(remaining.pop(0))
            continue
        hotelling_t2.append(compute_hotelling_t2(remaining))
        reduced_t2 = [
            compute_hotelling_t2([index for index in remaining if index != candidate]) for candidate in remaining
        ]
        is_best = np.isclose(reduced_t2, max(reduced_t2), rtol=1e-6)
        eliminated.append(remaining.pop(int(np.argmax(is_best))))
    return eliminated[::-1], hotelling_t2[::-1]
