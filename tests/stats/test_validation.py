"""Tests of two-group designs, cross-validation by subject, the classifiers and the permutation test."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from cytojax.errors import InputError
from cytojax.stats.classifiers import fit_fisher_discriminant, fit_tuned_svm
from cytojax.stats.design import TwoGroupDesign, select_contrast
from cytojax.stats.permutation import compute_permutation_p_value, permute_labels
from cytojax.stats.validation import cross_validate_decisions, fit_standardiser, score_decisions, split_subject_folds

fit_svm = partial(fit_tuned_svm, penalties=[1, 100], sigmas=[1, 4], weight_features=True)


def make_study(seed, *, subject_count=16, section_count=10, effect=0.0):
    """Return the features and design of subjects that each have `section_count` nearly identical rows."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subject_count), section_count)
    label = subject % 2 == 1
    subject_features = rng.normal(size=(subject_count, 6))
    features = subject_features[subject] + 0.01 * rng.normal(size=(len(subject), 6)) + effect * label[:, None]
    return features, TwoGroupDesign.from_arrays(label, subject)


def make_independent_design(label, batch=None):
    """Return the design in which each row of `label` is a different subject."""
    return TwoGroupDesign.from_arrays(label, np.arange(len(label)), batch)


def cross_validate_auc(fit, features, design, repeats=1):
    """Return the held-out AUC of `fit` on `features`, split by the subjects of `design`."""
    return score_decisions(cross_validate_decisions(fit, features, design, repeats=repeats), design).auc


@given(
    control_count=st.integers(2, 9),
    tested_count=st.integers(2, 9),
    paired_count=st.integers(0, 4),
    seed=st.integers(0, 99),
)
def test_split_subject_folds_holds_out_each_subject_once_and_trains_on_both_conditions(
    control_count, tested_count, paired_count, seed
):
    control_subjects = np.arange(control_count + paired_count)
    tested_subjects = control_count + np.arange(paired_count + tested_count)
    subject = np.concatenate([control_subjects, tested_subjects]).repeat(2)
    design = TwoGroupDesign.from_arrays(np.arange(len(subject)) >= 2 * len(control_subjects), subject)
    folds = list(split_subject_folds(design, 5, np.random.default_rng(seed)))
    assert (np.sum(folds, axis=0) == 1).all()
    for is_test in folds:
        assert set(subject[is_test]).isdisjoint(subject[~is_test])
        assert set(design.label[~is_test]) == {False, True}


def test_cross_validation_does_not_leak_between_sections_of_one_subject():
    auc_by_subject = [cross_validate_auc(fit_svm, *make_study(seed)) for seed in range(20)]
    assert np.mean(auc_by_subject) == pytest.approx(0.5, abs=0.1)
    # Splitting by section instead does leak, which shows that these data can reveal a leak.
    features, design = make_study(0)
    assert cross_validate_auc(fit_svm, features, make_independent_design(design.label)) > 0.99


@pytest.mark.parametrize("fit", [fit_svm, fit_fisher_discriminant], ids=["svm", "fisher"])
def test_cross_validation_and_permutation_test_detect_large_effect(fit):
    features, design = make_study(0, section_count=40, effect=2)
    assert cross_validate_auc(fit, features, design, repeats=2) > 0.95
    assert compute_permutation_p_value(features, design) < 0.002


@pytest.mark.parametrize("batch_count", [1, 3])
def test_score_decisions_matches_scikit_learn(batch_count):
    rng = np.random.default_rng(0)
    label = rng.random(50) < 0.3
    decisions = np.round(label + rng.normal(size=50))
    design = make_independent_design(label, batch=np.arange(50) % batch_count)
    weights = design.weights if batch_count > 1 else None
    scores = score_decisions(decisions, design)
    assert scores.auc == pytest.approx(metrics.roc_auc_score(label, decisions, sample_weight=weights))
    expected_accuracy = metrics.balanced_accuracy_score(label, decisions > 0, sample_weight=weights)
    assert scores.balanced_accuracy == pytest.approx(expected_accuracy)
    assert scores.majority_rate == pytest.approx(1 - label.mean())
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(label, decisions > 0))


def test_fit_tuned_svm_matches_scikit_learn():
    features, design = make_study(0, subject_count=41, section_count=1, effect=1)
    standardised = StandardScaler().fit_transform(features)
    reference = SVC(C=10, gamma=1 / (2 * 3**2), class_weight="balanced").fit(standardised, design.label)
    svm = fit_tuned_svm(features, design, penalties=[10], sigmas=[3])
    np.testing.assert_allclose(svm(features), reference.decision_function(standardised), atol=1e-2)


def test_fit_tuned_svm_selects_narrow_kernel_for_ring_shaped_class():
    features = np.random.default_rng(0).normal(size=(120, 2))
    design = make_independent_design(np.linalg.norm(features, axis=1) > 1.2)
    assert fit_tuned_svm(features, design, penalties=[1], sigmas=[1, 40]).sigma == 1


def test_feature_weighting_recovers_one_informative_feature_among_sixty():
    label = np.arange(24) % 2
    design = make_independent_design(label)
    features = np.random.default_rng(0).normal(size=(24, 60))
    features[:, 0] += 5 * label
    assert cross_validate_auc(fit_svm, features, design) > 0.95
    assert cross_validate_auc(partial(fit_svm, weight_features=False), features, design) < 0.95


def test_fit_fisher_discriminant_approaches_scikit_learn_for_large_sample():
    label = np.arange(2000) % 2 == 1
    covariance = [[1, 0.7, 0], [0.7, 1, 0], [0, 0, 4]]
    features = np.random.default_rng(0).multivariate_normal([0, 0, 0], covariance, 2000) + np.outer(label, [1, 0, 1])
    projections = fit_fisher_discriminant(features, make_independent_design(label))(features)
    expected = LinearDiscriminantAnalysis().fit(features, label).transform(features)[:, 0]
    expected *= np.sign(expected[label].mean())
    # The ridge is 4% of the smallest eigenvalue of the standardised covariance, which bounds the difference.
    assert metrics.root_mean_squared_error(expected, projections) < 0.04


def test_fit_standardiser_imputes_mean_and_zeroes_uninformative_features():
    standardise = fit_standardiser(np.array([[1, np.nan, 0.1], [3, np.nan, 0.1], [np.nan, np.nan, 0.1]]))
    np.testing.assert_array_equal(standardise(np.array([[np.nan, 5, 9], [4, np.nan, 0.1]])), [[0, 0, 0], [2, 0, 0]])


def test_permutation_p_value_matches_exact_test_of_refitted_kernel_ridge():
    features, design = make_study(1, subject_count=6, section_count=1, effect=0.5)
    standardised = StandardScaler().fit_transform(features)
    regressor = KernelRidge(kernel="rbf", gamma=1 / (2 * features.shape[1]))

    def compute_margin(tested_indices, _control_indices):
        targets = np.isin(np.arange(6), tested_indices) - 0.5
        return targets @ cross_val_predict(regressor, standardised, targets, cv=LeaveOneOut())

    groups = (np.flatnonzero(design.label), np.flatnonzero(~design.label))
    expected = stats.permutation_test(groups, compute_margin, alternative="greater")
    assert compute_permutation_p_value(features, design) == pytest.approx(expected.pvalue, abs=0.015)


def test_permutation_p_value_is_uniform_without_effect():
    studies = [make_study(seed, section_count=2) for seed in range(300)]
    p_values = np.array([compute_permutation_p_value(*study, permutations=199) for study in studies])
    assert np.mean(p_values <= 0.05) == pytest.approx(0.05, abs=0.03)
    assert p_values.mean() == pytest.approx(0.5, abs=0.05)


def test_permutation_p_value_has_minimum_of_one_tenth_with_three_subjects_per_condition():
    features, design = make_study(0, subject_count=6, effect=50)
    assert compute_permutation_p_value(features, design) == pytest.approx(0.1, abs=0.015)


def test_batch_effect_is_not_attributed_to_condition():
    batch = np.repeat([0, 1], 20)
    design = make_independent_design(np.repeat([0, 1, 0, 1], [16, 4, 4, 16]), batch)
    auc_values = []
    p_values = []
    for seed in range(20):
        features = np.random.default_rng(seed).normal(size=(40, 4)) + 5 * batch[:, None]
        auc_values.append(cross_validate_auc(fit_svm, features, design))
        p_values.append(compute_permutation_p_value(features, design, permutations=199))
    assert np.mean(auc_values) == pytest.approx(0.5, abs=0.1)
    assert np.median(p_values) > 0.2


def test_permute_labels_stays_within_batches_and_paired_subjects():
    design = TwoGroupDesign.from_arrays(
        label=[0, 0, 1, 0, 1, 1, 0, 1], subject=[0, 1, 2, 3, 4, 5, 6, 6], batch=[0, 0, 0, 1, 1, 1, 1, 1]
    )
    labels = permute_labels(design.units, 500, np.random.default_rng(0))
    tested_counts = np.add.reduceat(labels, [0, 3, 6], axis=1)
    np.testing.assert_array_equal(np.unique(tested_counts, axis=0), [[1, 2, 1]])
    assert len(np.unique(labels, axis=0)) == 3 * 3 * 2


def test_select_contrast_matches_controls_by_batch():
    table = pd.DataFrame({"condition": list("cccaaacccbbbdd"), "batch": list("11111122233311"), "subject": range(14)})
    indices, design = select_contrast(table, "a", "c")
    assert indices.tolist() == [0, 1, 2, 3, 4, 5]
    assert design.label.tolist() == [False, False, False, True, True, True]
    with pytest.raises(InputError, match="confounded"):
        select_contrast(table, "b", "c")
    with pytest.raises(InputError, match="too few subjects: 2 against 3"):
        select_contrast(table, "d", "c")
