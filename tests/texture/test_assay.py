"""The texture assay from end to end, through the command, `run_texture` and `analyse`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile

from cytojax import workflows
from cytojax.assays import texture
from cytojax.assays.common import MemorySink
from cytojax.assays.texture.training import fit_classifier
from cytojax.cli import main
from cytojax.errors import InputError
from cytojax.stats.design import TwoGroupDesign
from cytojax.stats.validation import cross_validate_decisions, score_decisions

SPECIMEN = texture.Specimen(shape=(48, 96, 48))
BOXES = [np.s_[2:22, 40:60, 0:20], np.s_[25:45, 40:60, 20:40]]


def write_study(directory, study):
    """Write the volumes of `study` to `directory`, and return the path of their sample sheet."""
    rows = []
    for index, (row, volume) in enumerate(study):
        tifffile.imwrite(directory / f"{index}.tif", volume)
        rows.append({"file": f"{index}.tif"} | row)
    pd.DataFrame(rows).to_csv(directory / "samples.csv", index=False)
    return directory / "samples.csv"


def build_mask(boxes, labels):
    mask = np.zeros(SPECIMEN.shape, np.uint16)
    for box, label in zip(boxes, labels, strict=True):
        mask[box] = label
    return mask


def compute_box_features(volume, box):
    return texture.extract_features(volume[box].swapaxes(0, 1))


@pytest.fixture(scope="module")
def volume():
    return texture.simulate(SPECIMEN).volume


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """A time course of 6 controls and 6 treated subjects. A spreadsheet would read `=treated` as a formula."""
    conditions = {"control": (0, 0, 0), "=treated": (0, 0.5, 1)}
    study = texture.simulate_study(conditions, times_min=(0, 30, 60), subjects=6, specimen=SPECIMEN)
    return write_study(tmp_path_factory.mktemp("time_course"), study)


@pytest.fixture(scope="module")
def output_directory(sheet):
    directory = sheet.parent / "out"
    assert main(["texture", str(sheet), "--control", "control", "--out", str(directory)]) == 0
    return directory


def test_command_separates_treated_time_course_from_control(output_directory):
    assert pd.read_csv(output_directory / "classification.csv")["balanced_accuracy"].item() == 1
    assert list(pd.read_csv(output_directory / "features.csv"))[:66] == ["file", *texture.FEATURES]
    index = pd.read_csv(output_directory / "index.csv").pivot_table("texture_index", "actual", "time_h")
    assert np.diff(index.loc["'=treated"]).min() > 0.2
    assert np.ptp(index.loc["control"]) < 0.2
    assert (pd.read_csv(output_directory / "index_tests.csv")["p_value"] < 0.01).tolist() == [False, True, True]


def test_command_writes_detected_roi_in_input_axis_order(sheet, output_directory):
    expected = texture.prepare(tifffile.imread(sheet.parent / "0.tif").swapaxes(0, 1)).roi.swapaxes(0, 1)
    np.testing.assert_array_equal(tifffile.imread(output_directory / "labels/0.ome.tif"), expected)


def test_saved_classifier_predicts_conditions_of_new_volumes(output_directory):
    study = texture.simulate_study({"a": [0], "b": [1]}, subjects=2, specimen=SPECIMEN, seed=9)
    rows, volumes = zip(*study, strict=True)
    results = texture.analyse(volumes, pd.DataFrame(rows), texture.Settings(model=str(output_directory)))
    assert results.scores["predicted"].tolist() == ["control", "control", "=treated", "=treated"]


def test_scoring_into_model_directory_preserves_classifier(sheet, output_directory, tmp_path):
    directory = shutil.copytree(output_directory, tmp_path / "out")
    assert main(["texture", str(sheet), "--model", str(directory), "--out", str(directory)]) == 0
    expected = json.loads((output_directory / "classifier.json").read_text())
    assert json.loads((directory / "classifier.json").read_text()) == expected


def test_run_without_control_compares_each_condition_with_its_start(sheet, output_directory, tmp_path):
    directory = shutil.copytree(output_directory, tmp_path / "out")  # It holds the cached measurements.
    index_tests = workflows.run_texture([sheet], directory).results.index_tests
    is_significant = index_tests.groupby("condition")["p_value"].max() < 0.05
    assert is_significant.to_dict() == {"control": False, "=treated": True}


def test_masks_and_boxes_define_same_rois(volume, tmp_path):
    mask = build_mask(BOXES, [1, 2])
    (tmp_path / "masks").mkdir()
    tifffile.imwrite(tmp_path / "a.tif", volume)
    tifffile.imwrite(tmp_path / "masks/a_mask.tif", mask.astype(np.uint8))
    (tmp_path / "boxes.csv").write_text("file,z,z_size,y,y_size,x,x_size\na.tif,2,20,40,20,0,20\na,25,20,40,20,20,20\n")
    expected = [texture.extract_features(volume.swapaxes(0, 1), mask.swapaxes(0, 1) == label) for label in (1, 2)]
    for annotation in ({"masks": tmp_path / "masks"}, {"boxes": tmp_path / "boxes.csv"}):
        results = workflows.run_texture([tmp_path / "a.tif"], tmp_path / "out", **annotation).results
        np.testing.assert_allclose(results.features[texture.FEATURES], expected)
        np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/labels/a.ome.tif"), mask)


@pytest.mark.parametrize("option", ["masks", "boxes"])
def test_edited_annotation_invalidates_cached_measurement(volume, tmp_path, option):
    (tmp_path / "masks").mkdir()
    tifffile.imwrite(tmp_path / "a.tif", volume)
    annotation = {option: tmp_path / {"masks": "masks", "boxes": "boxes.csv"}[option]}
    for box in BOXES:
        tifffile.imwrite(tmp_path / "masks/a.tif", build_mask([box], [1]))
        z, y, x = (axis_slice.start for axis_slice in box)
        (tmp_path / "boxes.csv").write_text(f"z,y,x,z_size,y_size,x_size\n{z},{y},{x},20,20,20\n")
        results = workflows.run_texture([tmp_path / "a.tif"], tmp_path / "out", **annotation).results
        np.testing.assert_allclose(results.features[texture.FEATURES], [compute_box_features(volume, box)])


def test_roi_options_are_mutually_exclusive(volume, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", volume)
    with pytest.raises(InputError, match="--masks and --boxes each define the ROI"):
        workflows.run_texture([tmp_path / "a.tif"], tmp_path / "out", masks=tmp_path, boxes=tmp_path / "boxes.csv")
    with pytest.raises(InputError, match="--masks and --whole each define the ROI"):
        workflows.run_texture([tmp_path / "a.tif"], tmp_path / "out", texture.Settings(whole=True), masks=tmp_path)


def test_analyse_applies_renumbered_labels_to_every_frame(volume):
    movie = np.stack([volume, volume[::-1]])
    sink = MemorySink()
    regions = [build_mask(BOXES, [7, 300])]
    results = texture.analyse([movie], {"frame_interval_s": [1800]}, regions=regions, sink=sink)
    rows = results.rois[["frame", "roi", "time_h", "voxels"]].to_numpy().tolist()
    assert rows == [[0, 1, 0, 8000], [0, 2, 0, 8000], [1, 1, 0.5, 8000], [1, 2, 0.5, 8000]]
    expected = [compute_box_features(frame, box) for frame in movie for box in BOXES]
    np.testing.assert_allclose(results.features[texture.FEATURES], expected)
    np.testing.assert_array_equal(sink.stacks[0, "labels"], [build_mask(BOXES, [1, 2])] * 2)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ([np.s_[:, :, 40:49]], "box 1 ends at x=49"),
        ([np.s_[:2, :2, :2], BOXES[0]], "ROI 1: the ROI is too small"),
        (np.zeros(SPECIMEN.shape, bool), "the ROI is empty"),
        (np.ones((48, 96, 47)), r"its mask has shape \(48, 96, 47\)"),
        (np.full(SPECIMEN.shape, 0.5), r"its mask has the value 0\.5"),
    ],
)
def test_analyse_rejects_invalid_regions(volume, regions, message):
    with pytest.raises(InputError, match=message):
        texture.analyse([volume], regions=[regions])


def test_command_reports_too_few_subjects_and_blank_volume(tmp_path, capsys):
    study = list(texture.simulate_study({"a": [0], "b": [1]}, subjects=2, specimen=SPECIMEN))
    study.append(({"condition": "a", "subject": "x", "time_min": 0}, np.ones(SPECIMEN.shape, np.uint8)))
    assert main(["texture", str(write_study(tmp_path, study)), "--control", "a", "--out", str(tmp_path / "out")]) == 1
    captured = capsys.readouterr()
    assert "too few subjects: 2 against 2" in captured.out
    assert "4.tif: it has a single grey level" in captured.err


@pytest.mark.full
def test_classifier_separates_real_glaucoma_scans_but_not_shuffled_labels(data, tmp_path):
    labels = pd.read_csv(data / "texture/glaucoma/labels.csv")
    volumes = np.load(data / "texture/glaucoma/volumes.npz")["volumes"]
    rows = labels.rename(columns={"label": "condition"})[["condition", "subject"]].to_dict("records")
    sheet = write_study(tmp_path, zip(rows, volumes, strict=True))
    results = workflows.run_texture([sheet], tmp_path / "out", texture.Settings(control="Normal")).results
    assert results.classification["auc"].item() >= 0.85
    assert not results.rois["levelled"].any()

    subject_indices, subjects = pd.factorize(labels["subject"])
    shuffled_labels = np.random.default_rng(0).permutation(len(subjects))[subject_indices] % 2
    design = TwoGroupDesign.from_arrays(shuffled_labels, subject_indices)
    decisions = cross_validate_decisions(fit_classifier, results.features[texture.FEATURES].to_numpy(), design)
    assert score_decisions(decisions, design).auc < 0.62
