"""Fitting the classifier and the Texture Index, on synthetic features with known structure."""

import numpy as np
import pandas as pd
import pytest

from cytojax.assays.texture.texture_index import fit_texture_index
from cytojax.assays.texture.training import fit_classifier
from cytojax.stats.design import TwoGroupDesign

LABELS = np.arange(120) % 2 == 0
DESIGN = TwoGroupDesign.from_arrays(LABELS, range(120))


def test_fit_classifier_selects_informative_features():
    features = np.random.default_rng(0).normal(size=(120, 65))
    features[:, [7, 30]] += 2.2 * LABELS[:, None]
    classifier = fit_classifier(features, DESIGN)
    assert sorted(classifier.columns[:2]) == [7, 30]
    assert np.mean((classifier(features) > 0) == LABELS) > 0.9


def test_fit_classifier_gives_bimodal_class_two_components():
    rng = np.random.default_rng(0)
    features = np.zeros((120, 65))
    features[:, 3] = rng.normal(size=120) + 14 * LABELS * rng.choice([-1, 1], 120)
    classifier = fit_classifier(features, DESIGN)
    assert [len(mixture.weights) for mixture in classifier.mixtures] == [1, 2]


@pytest.mark.parametrize("is_paired", [False, True])
def test_texture_index_false_positive_rate_is_near_5_percent(is_paired):
    rng = np.random.default_rng(0)
    units = pd.DataFrame({"subject": np.repeat(range(12), 2), "time_h": [0, 1] * 12, "batch": ""})
    units["tested"] = is_paired | (units["subject"] < 6)
    p_values = []
    for seed in range(200):
        subject_effects = rng.normal(size=(12, 6)).repeat(2, axis=0)
        latent_factors = subject_effects + rng.normal(size=(24, 6))
        features = latent_factors @ rng.normal(size=(6, 65)) + rng.normal(size=(24, 65))
        p_values.append(fit_texture_index(units, features, seed).tests["p_value"].iloc[-1])
    assert 0.015 <= np.mean(np.less(p_values, 0.05)) <= 0.09
