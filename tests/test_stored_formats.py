"""What a release stored must open in every later one. Add a file here for each new format, and never change one."""

import numpy as np

from cytojax.assays import axons

from helpers import ROOT


def test_axon_model_of_format_1_predicts_as_when_it_was_stored():
    """A tiny ensemble trained on simulated scenes, and what it predicted when it was written."""
    model = axons.Segmenter.load(ROOT / "tests/stored/axons_format_1")
    expected = np.load(ROOT / "tests/stored/axons_format_1.npz")
    np.testing.assert_allclose(model.predict(expected["image"]).probabilities, expected["probabilities"], atol=1e-3)
    assert np.mean(model.segment(expected["image"]) == expected["labels"]) > 0.995
    assert (model.card.pixel_size_um, len(model.members)) == (0.5, 2)
