from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cytojax.assays import spots
from cytojax.assays.common import MemorySink
from cytojax.errors import InputError

from helpers import run_command, simulate_field, write_study

WILD_TYPE = spots.Specimen(shape=(1, 128, 128), spots=30)
CONTROL_SETTINGS = spots.Settings(control="WT")
SAMPLE_COLUMNS = ["file", "scene", "condition", "subject", "batch", "pixel_size_um", "z_step_um", "frame_interval_s"]
COUNT_COLUMNS = ["pixel_type", "sections", "spot_count", "mean_area_px", "median_width_px", "mean_contrast"]


@pytest.fixture(scope="module")
def study():
    """The images and the sheet of six wild-type subjects, and six whose spots are four times as bright."""
    return spots.simulate_study({"WT": WILD_TYPE, "bright": replace(WILD_TYPE, brightness=1200)}, subjects=6)


@pytest.fixture(scope="module")
def default_results(study):
    return spots.analyse(*study)


def test_analyse_classifies_and_ranks_simulated_effect(study):
    results = spots.analyse(*study, replace(CONTROL_SETTINGS, sweep=True))
    (row,) = results.classification.itertuples()
    assert (row.auc, row.balanced_accuracy, row.majority_rate) == pytest.approx((1, 1, 0.5))
    assert row.p_value < 0.01
    assert results.confusion["subjects"].tolist() == [6, 0, 0, 6]
    assert results.ranking["feature"][0].startswith("contrast")
    assert (results.projections["projection"] > 0).tolist() == [False] * 6 + [True] * 6
    assert results.sweep.groupby(["ncc_threshold", "msc_threshold"]).ngroups == 25
    assert results.sweep["balanced_accuracy"].median() > 0.9


def test_study_threshold_retains_spots_of_dim_control(default_results):
    means = default_results.counts.groupby("condition").mean(numeric_only=True)
    assert (means["spot_count"] / means["true_spots"] > 0.85).all()
    assert 3 < means.loc["bright", "mean_contrast"] / means.loc["WT", "mean_contrast"] < 4.5


def test_study_threshold_is_independent_of_order_and_condition(study, default_results):
    images, _ = study
    assert spots.analyse(images[::-1]).chosen["scales"] == default_results.chosen["scales"]


def test_detect_reproduces_study_with_its_scale(study, default_results):
    images, _ = study
    scale = default_results.chosen["scales"]["uint16"]
    settings = spots.Settings(msc_threshold=scale["msc_threshold"], intensity_span=scale["intensity_span"])
    table = spots.detect(images[0], settings)
    pd.testing.assert_frame_equal(table, default_results.spots.query("file == '0'")[table.columns])


def test_measure_and_summarise_equal_analyse(study):
    images, sheet = study
    sink = MemorySink()
    expected = spots.analyse(images, sheet, sink=sink)
    planes = [[] for _ in images]
    results = spots.summarise(
        [spots.measure(image) for image in images], sheet, sinks=lambda index: planes[index].extend
    )
    assert (results.chosen, results.notes) == (expected.chosen, expected.notes)
    for name, table in expected.tables().items():
        pd.testing.assert_frame_equal(results.tables()[name], table)
    for index, sample_planes in enumerate(planes):
        np.testing.assert_array_equal(sink.stacks[index, "labels"], [sample_planes])
        assert np.max(sample_planes) == expected.counts["spot_count"][index]


def test_shuffled_conditions_score_at_chance_with_near_duplicate_sections():
    """Each subject is one field in eight files that differ only by weak noise, so leakage would inflate the scores."""
    rng = np.random.default_rng(0)
    fields, _ = spots.simulate_study({"any": WILD_TYPE}, subjects=12, variation=0.3)
    measurements = [spots.measure(image + rng.normal(0, 1, image.shape)) for image in fields for _ in range(8)]
    rows = []
    for _ in range(8):
        sheet = {"subject": np.arange(12).repeat(8), "condition": rng.permutation(["WT", "other"] * 6).repeat(8)}
        rows.append(spots.summarise(measurements, sheet, CONTROL_SETTINGS).classification.iloc[0])
    scores = pd.DataFrame(rows)
    assert scores[["auc", "balanced_accuracy"]].mean().tolist() == pytest.approx([0.5, 0.5], abs=0.15)
    assert scores["p_value"].median() > 0.15


def test_invalid_comparison_has_empty_scores_and_reason(study):
    images, sheet = study
    confounded = spots.analyse(images, sheet.assign(batch=sheet["condition"]), CONTROL_SETTINGS).classification.iloc[0]
    assert confounded[["auc", "balanced_accuracy", "p_value"]].isna().all()
    assert "confounded" in confounded["note"]
    assert "too few subjects" in spots.analyse(images[4:], sheet[4:], CONTROL_SETTINGS).classification["note"][0]


def test_analyse_rejects_unknown_control(study):
    with pytest.raises(InputError, match="choose from WT, bright"):
        spots.analyse(*study, spots.Settings(control="wild"))


def test_study_without_spots_scores_at_chance(study):
    _, sheet = study
    results = spots.analyse([np.zeros((20, 20))] * 12, sheet, CONTROL_SETTINGS)
    assert results.classification.loc[0, ["auc", "p_value"]].tolist() == pytest.approx([0.5, 1])


def test_each_pixel_type_has_separate_scale():
    image, _ = simulate_field()
    results = spots.analyse([image * 16, (image // 4).astype(np.uint8), image / 1000])
    assert results.counts["spot_count"].tolist() == [len(spots.detect(image))] * 3
    assert "pixel types" in results.notes[0]


def test_analyse_compares_each_dose_with_dose_zero(study):
    images, _ = study
    doses = ["0"] * 6 + ["500 nM"] * 3 + ["2 µM"] * 3
    results = spots.analyse(images, {"condition": "drug", "dose": doses})
    assert results.classification[
        ["condition", "control", "subjects", "control_subjects", "auc"]
    ].to_numpy().tolist() == [
        ["drug 0.5 µM", "drug 0 µM", 3, 6, 1],
        ["drug 2 µM", "drug 0 µM", 3, 6, 1],
    ]
    assert results.counts["condition"].tolist() == ["drug 0 µM"] * 6 + ["drug 0.5 µM"] * 3 + ["drug 2 µM"] * 3
    assert results.counts["dose"].tolist() == doses
    assert not any("--control" in note for note in results.notes)


def test_command_compares_and_sweeps_against_dose_zero(tmp_path):
    _, sheet = write_study(tmp_path / "images")
    doses = ["0"] * 4 + ["50 µM"] * 4
    sheet.drop(columns="condition").assign(dose=doses).to_csv(tmp_path / "images/samples.csv", index=False)
    assert run_command("spots", tmp_path / "images/samples.csv", "--sweep", "--out", tmp_path / "results") == 0
    classification = pd.read_csv(tmp_path / "results/classification.csv")
    assert classification[["condition", "control", "auc"]].to_numpy().tolist() == [["50 µM", "0 µM", 1]]
    assert pd.read_csv(tmp_path / "results/sweep.csv")["control"].tolist() == ["0 µM"] * 25
    assert pd.read_csv(tmp_path / "results/counts.csv")["dose"].tolist() == doses
    assert "50 µM against 0 µM" in (tmp_path / "results/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("columns", [{}, {"start_h": ["morning"]}, {"dose": [""]}, {"time": ["30 min"]}], ids=str)
def test_counts_keep_sheet_columns_and_add_no_derived_ones(columns):
    image, _ = simulate_field()
    counts = spots.analyse([image], {"condition": ["WT"]} | columns).counts
    assert counts.columns.tolist() == [*SAMPLE_COLUMNS, *columns, *COUNT_COLUMNS]
    assert {name: counts[name].tolist() for name in columns} == columns


def test_sweep_without_control_is_rejected_before_measuring():
    settings = spots.Settings(sweep=True)
    unmeasurable_image = np.zeros(5)
    with pytest.raises(InputError, match=r"--sweep .* needs --control"):
        spots.analyse([unmeasurable_image], None, settings)
    with pytest.raises(InputError, match=r"--sweep .* needs --control"):
        spots.summarise([spots.measure(np.zeros((20, 20)), settings)], None, settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ncc_threshold", 1),
        ("msc_threshold", -1),
        ("intensity_span", np.inf),
        ("spot_size_px", np.nan),
        ("spot_size_px", 1000),
        ("seed", -1),
    ],
)
def test_settings_reject_out_of_range_value(name, value):
    with pytest.raises(InputError, match=f"{name} must .*, not {value}"):
        spots.Settings(**{name: value})
