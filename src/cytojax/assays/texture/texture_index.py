"""The Texture Index: each subject's position on an axis that was fitted without it, and its tests over time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from cytojax.assays.texture.model import Projection, Standardiser
from cytojax.stats.design import TwoGroupDesign
from cytojax.stats.permutation import permute_labels

_PERMUTATION_COUNT = 4999
_RIDGE_PER_FEATURE = 0.5
_TIE_TOLERANCE = 1e-9


class TextureIndexFit(NamedTuple):
    """The result of `fit_texture_index`."""

    values: np.ndarray
    """`(units,)` held-out index values, with a mean of 0 in the reference."""
    tests: pd.DataFrame
    """A row for each time: `time_h`, `difference`, its 95% interval `low` and `high`, `t` and `p_value`."""
    projection: Projection
    """The axis that was fitted to all units."""


def fit_texture_index(units: pd.DataFrame, features: np.ndarray, seed: int) -> TextureIndexFit:
    """Fit the index by ridge regression on the progress of the treatment, leaving out one subject at a time.

    Subjects that are left out in turn still influence each other's axes, so their t statistic does not follow
    Student's distribution. The index is linear in the labels, however, so it is refitted cheaply for each permutation.

    Args:
        units: A row for each subject and time, with `tested`, `subject`, `batch` and `time_h`. If every unit is
            `tested`, the design is paired, and the reference is each subject's first time point.
        features: `(units, features)` values.
        seed: Seeds the permutations.

    Returns:
        The index of each unit, its tests and its axis.
    """
    standardiser = Standardiser.from_features(features)
    scores = standardiser(features)
    times_h, observed_time_indices = np.unique(units["time_h"], return_inverse=True)
    design = TwoGroupDesign.from_arrays(units["tested"], units["subject"], units["batch"])
    is_paired = bool(design.label.all())
    is_same_subject = design.subject[:, None] == design.subject
    subject_rows = [np.flatnonzero(mask) for mask in np.unique(is_same_subject, axis=0)]

    # Row 0 of these arrays, and of those derived from them, is the observed labelling; the others are permutations.
    is_tested = np.tile(design.label, (1 + _PERMUTATION_COUNT, 1))
    time_indices = np.tile(observed_time_indices, (1 + _PERMUTATION_COUNT, 1))
    rng = np.random.default_rng(seed)
    if is_paired:
        for rows in subject_rows:
            time_indices[1:, rows] = rng.permuted(time_indices[1:, rows], axis=1)
    else:
        is_tested[1:] = permute_labels(design, _PERMUTATION_COUNT, rng)

    # Centring removes the variation that the labels cannot explain: each subject's mean, or each batch's.
    is_same_block = is_same_subject if is_paired else design.batch[:, None] == design.batch
    identity = np.eye(len(scores))
    centring = identity - is_same_block / is_same_block.sum(axis=1, keepdims=True)
    centred_scores = centring @ scores
    progress = time_indices / (len(times_h) - 1) if len(times_h) > 1 else 1
    targets = (is_tested * progress) @ centring
    ridge = _RIDGE_PER_FEATURE * max(1, len(standardiser.usable_columns))
    inverse_gram = np.linalg.inv(centred_scores @ centred_scores.T + ridge * identity)
    values = targets @ _build_leave_out_matrix(inverse_gram, subject_rows).T

    if is_paired:
        tests = _compare_with_start(values, time_indices, is_same_subject, times_h)
        is_reference = observed_time_indices == 0
    else:
        tests = _compare_with_control(values, time_indices, is_tested, times_h)
        is_reference = ~design.label
    weights = centred_scores.T @ inverse_gram @ targets[0]
    projection = Projection(standardiser, weights, float(np.mean(scores[is_reference] @ weights)))
    return TextureIndexFit(values[0] - values[0, is_reference].mean(), tests, projection)


def _build_leave_out_matrix(inverse_gram: np.ndarray, subject_rows: list[np.ndarray]) -> np.ndarray:
    """Return the matrix that maps targets to ridge predictions, with each group in `subject_rows` left out in turn."""
    matrix = np.eye(len(inverse_gram))
    for rows in subject_rows:
        matrix[rows] -= np.linalg.solve(inverse_gram[np.ix_(rows, rows)], inverse_gram[rows])
    return matrix


def _compare_with_start(
    values: np.ndarray, time_indices: np.ndarray, is_same_subject: np.ndarray, times_h: np.ndarray
) -> pd.DataFrame:
    """Test each subject's change in `values` from the first of `times_h` to each later one."""
    is_start = time_indices == 0
    changes = values - (values * is_start) @ is_same_subject
    has_start = is_start @ is_same_subject
    return pd.DataFrame(
        {"time_h": times_h[index]} | _run_t_test(changes, [(time_indices == index) & has_start])
        for index in range(1, len(times_h))
    )


def _compare_with_control(
    values: np.ndarray, time_indices: np.ndarray, is_tested: np.ndarray, times_h: np.ndarray
) -> pd.DataFrame:
    """Test the difference in `values` between the tested units and the controls at each of `times_h`."""
    rows = []
    for index, time_h in enumerate(times_h):
        is_present = time_indices == index
        rows.append({"time_h": time_h} | _run_t_test(values, [is_present & is_tested, is_present & ~is_tested]))
    return pd.DataFrame(rows)


def _run_t_test(values: np.ndarray, groups: list[np.ndarray]) -> dict[str, float]:
    """Run a one-sample or two-sample permutation t-test. It is one-sided, since the axis points along the effect.

    Args:
        values: `(labellings, units)`, with the observed labelling first.
        groups: One mask of that shape, to test its mean against 0; or two, to test the first against the second.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = [group.sum(axis=1) for group in groups]
        means = [np.sum(values * group, axis=1) / count for group, count in zip(groups, counts, strict=True)]
        sum_of_squares = sum(
            np.sum((values - mean[:, None]) ** 2 * group, axis=1) for group, mean in zip(groups, means, strict=True)
        )
        degrees_of_freedom = np.sum(counts, axis=0) - len(groups)
        differences = means[0] if len(groups) == 1 else means[0] - means[1]
        standard_errors = np.sqrt(sum_of_squares / degrees_of_freedom * sum(1 / count for count in counts))
        t_values = differences / standard_errors
    observed_t = t_values[0]
    margin = stats.t.ppf(0.975, degrees_of_freedom[0]) * standard_errors[0]
    p_value = np.nan if np.isnan(observed_t) else np.mean(t_values[~np.isnan(t_values)] >= observed_t - _TIE_TOLERANCE)
    return {
        "difference": differences[0],
        "low": differences[0] - margin,
        "high": differences[0] + margin,
        "t": observed_t,
        "p_value": p_value,
    }
