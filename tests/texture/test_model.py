"""Reading and writing `classifier.json`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cytojax.assays import texture
from cytojax.assays.texture.model import Model
from cytojax.assays.texture.settings import AnnotationFiles
from cytojax.errors import InputError

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/texture_format_1"


@pytest.fixture
def document():
    return json.loads((STORED_DIRECTORY / "classifier.json").read_text())


def write_document(directory, document):
    path = directory / "classifier.json"
    path.write_text(json.dumps(document))
    return path


def test_format_1_model_reproduces_stored_scores():
    contrast = Model.load(STORED_DIRECTORY).contrasts[0]
    expected = pd.read_csv(STORED_DIRECTORY / "expected.csv")
    features = expected[texture.FEATURES].to_numpy()
    np.testing.assert_allclose(contrast.classifier(features), expected["decision"], atol=1e-3)
    np.testing.assert_allclose(contrast.projection(features), expected["texture_index"], atol=1e-3)


def test_format_1_model_round_trips(document):
    assert json.loads(Model.load(STORED_DIRECTORY).json()) == document


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2, "contrasts": None}, "format_version 2, which needs a newer cytojax"),
        ({"contrasts": []}, "not the classifier.json .*contrasts is empty"),
        ({"contrasts": [{"condition": "a"}]}, r"not the classifier.json .*missing @ \$.contrasts\[0\].classifier"),
        ({"measuring": {"depth_axis": "w", "whole": False, "offset_px": 5}}, r"\$.measuring.depth_axis"),
    ],
)
def test_load_rejects_invalid_document(tmp_path, document, changes, message):
    with pytest.raises(InputError, match=message):
        Model.load(write_document(tmp_path, document | changes))


def test_load_rejects_inconsistent_arrays(tmp_path, document):
    document["contrasts"][0]["classifier"]["columns"].pop()
    with pytest.raises(InputError, match="arrays of condition 'treated' do not match"):
        Model.load(write_document(tmp_path, document))


@pytest.mark.parametrize("text", [None, '{"format_version": 1, "meas', "{}", "[]"])
def test_load_rejects_missing_or_damaged_file(tmp_path, text):
    if text is not None:
        (tmp_path / "classifier.json").write_text(text)
    with pytest.raises(InputError, match=r"is not the classifier\.json of a texture run"):
        Model.load(tmp_path)


def test_saved_feature_settings_override_all_but_explicit_depth_axis(tmp_path, document):
    measuring = {"depth_axis": "z", "whole": True, "offset_px": 3}
    path = str(write_document(tmp_path, document | {"measuring": measuring}))
    assay = texture.TextureAssay(texture.Settings(model=path, offset_px=9))
    assert assay.settings == texture.Settings(model=path, **measuring)
    assert texture.TextureAssay(texture.Settings(model=path, depth_axis="y")).settings.depth_axis == "y"
    with pytest.raises(InputError, match="was fitted with --whole"):
        assay.read_annotations(AnnotationFiles(masks=tmp_path), [])
