"""The heart assay with its shipped model and default settings."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import tifffile

from cytojax import workflows
from cytojax.assays import heart
from cytojax.assays.common import MemorySink
from cytojax.errors import InputError

import beating
from helpers import run_command

SPECIMEN = heart.Specimen(shape=(26, 16, 160, 160))


@pytest.fixture(scope="module")
def embryo():
    return heart.simulate(SPECIMEN, seed=8_000_000)


def analyse_recording(recording, **calibration):
    """Return the `hearts` table of one `recording`."""
    return heart.analyse([recording], pd.DataFrame([calibration])).hearts


@pytest.mark.parametrize(
    ("kind", "max_ejection_error", "max_edv_error"), [("simulator", 0.065, 0.07), ("superellipsoids", 0.03, 0.09)]
)
def test_analyse_is_accurate_on_a_held_out_heart(embryo, kind, max_ejection_error, max_edv_error):
    """Two of these limits exceed the targets of 0.03 and 7%. The manual gives the errors over many hearts."""
    simulation = embryo if kind == "simulator" else beating.simulate_superellipsoids(0, plane_count=16, rate_bpm=140)
    errors = beating.measure_errors(simulation, rate_bpm=140)
    assert errors["dice"] > 0.93
    assert errors["ejection"] < max_ejection_error
    assert errors["edv"] < max_edv_error
    assert errors["rate"] < 0.01
    assert errors["mean_phase"] < 0.03


def test_analyse_measures_a_small_heart_in_a_large_field(embryo):
    background = np.median(embryo.recording[:, 0])
    padded = np.pad(embryo.recording, ((0, 0), (0, 0), (40, 200), (300, 90)), constant_values=background)
    hearts = analyse_recording(padded, pixel_size_um=1.6, z_step_um=embryo.z_step_um)
    np.testing.assert_allclose(hearts["edv_nl"], embryo.volumes_nl.max(axis=0), rtol=0.07)


def test_analyse_without_calibration_gives_the_ejection_fraction_and_images(embryo):
    sink = MemorySink()
    results = heart.analyse([embryo.recording], sink=sink)
    hearts = results.hearts
    np.testing.assert_allclose(hearts["ejection_fraction"], beating.compute_ejection_fractions(embryo), atol=0.065)
    assert hearts[["edv_nl", "heart_rate_bpm"]].isna().all(axis=None)
    assert all(option in hearts["quality"][0] for option in ("--pixel-size-um", "--z-step-um", "--frame-interval-s"))

    assert heart.score_labels([sink.stacks[0, "labels"]], [embryo.labels])["f1"].min() > 0.93
    assert sink.stacks[0, "cycle"].shape == (16, *SPECIMEN.shape[1:])
    assert len(sink.files) == 4
    assert sink.files["meshes/0.atrium_systole.obj"].decode() == results.meshes(0)["atrium_systole"].obj()


@pytest.mark.parametrize("reason", ["ends inside", "at least 5 planes", "dark background", "no beat"])
def test_analyse_gives_the_reason_for_a_missing_volume(embryo, reason):
    recording = embryo.recording
    middle = np.count_nonzero(embryo.labels == 2, axis=(0, 2, 3)).argmax()
    recording_by_reason = {
        "ends inside": recording[:, middle:] if middle < 8 else recording[:, : middle + 1],
        "at least 5 planes": recording[:, middle],
        "dark background": 4095 - recording[:, ::3],
        "no beat": recording[:1, ::3] + np.random.default_rng(0).normal(0, 20, (12, 6, 160, 160)),
    }
    hearts = analyse_recording(recording_by_reason[reason], pixel_size_um=1, z_step_um=1, frame_interval_s=0.04)
    ventricle = hearts.iloc[1]
    assert reason in ventricle["quality"]
    assert ventricle[["edv_nl", "ejection_fraction"]].isna().all()
    assert np.isnan(ventricle["heart_rate_bpm"]) == (reason == "no beat")


@pytest.mark.parametrize(
    ("recording", "message"),
    [
        (np.zeros((8, 8)), r"not of shape \(8, 8\)"),
        ([np.zeros((9, 8, 8)), np.zeros((0, 8, 8))], r"no empty axis.*\(0, 8, 8\)"),
        ([np.zeros((9, 8, 8)), np.zeros((9, 8, 6))], "differ in height or width"),
    ],
)
def test_analyse_rejects_an_unsupported_shape(recording, message):
    with pytest.raises(InputError, match=message):
        heart.analyse([recording], settings=heart.Settings(rate_only=True))


def test_analyse_measures_each_chamber_of_a_two_to_one_block():
    simulation = heart.simulate(dataclasses.replace(SPECIMEN, shape=(50, 12, 160, 160), conduction=2), seed=8_000_001)
    hearts = analyse_recording(simulation.recording, frame_interval_s=SPECIMEN.frame_interval_s)
    np.testing.assert_allclose(hearts["heart_rate_bpm"], [140, 70], rtol=0.02)
    np.testing.assert_allclose(hearts["conduction_ratio"], 2, rtol=0.02)
    np.testing.assert_allclose(hearts["ejection_fraction"], beating.compute_ejection_fractions(simulation), atol=0.05)


def test_analyse_measures_the_variability_and_av_delay_of_an_irregular_beat():
    specimen = dataclasses.replace(SPECIMEN, shape=(70, 8, 160, 160), irregularity=0.08)
    recording = heart.simulate(specimen, seed=8_000_002, volumes=False).recording
    hearts = analyse_recording(recording, frame_interval_s=specimen.frame_interval_s)
    np.testing.assert_allclose(hearts["beat_variability"], 0.07, atol=0.03)
    np.testing.assert_allclose(hearts["av_delay_ms"], specimen.delay * 60_000 / 140, atol=35)


@pytest.fixture(scope="module")
def movie_directory(embryo, tmp_path_factory):
    """A file for each plane, with movies of unequal lengths."""
    directory = tmp_path_factory.mktemp("input") / "embryo"
    directory.mkdir()
    for z in range(16):
        tifffile.imwrite(directory / f"plane {z + 1}.tif", embryo.recording[: 26 - z % 4, z])
    return directory


@pytest.fixture(scope="module")
def output_directory(embryo, movie_directory, tmp_path_factory):
    """The command's results for `movie_directory`."""
    directory = tmp_path_factory.mktemp("output")
    calibration = ["--pixel-size-um", 1.6, "--z-step-um", embryo.z_step_um, "--frame-interval-s", 1 / 25.6]
    assert run_command("heart", movie_directory, "--stack", "--out", directory, *calibration) == 0
    return directory


def test_command_measures_a_directory_of_unequal_movies(embryo, output_directory):
    hearts = pd.read_csv(output_directory / "hearts.csv")
    expected_columns = "file,chamber,heart_rate_bpm,edv_nl,esv_nl,ejection_fraction,cardiac_output_nl_min,quality"
    assert list(hearts)[:8] == expected_columns.split(",")
    assert hearts["quality"].tolist() == ["ok", "ok"]
    np.testing.assert_allclose(hearts["cardiac_output_nl_min"], 140 * np.ptp(embryo.volumes_nl, axis=0), rtol=0.1)
    assert ((hearts["edv_nl_low"] < hearts["edv_nl"]) & (hearts["edv_nl"] < hearts["edv_nl_high"])).all()


def test_command_writes_labels_that_match_the_area_table(output_directory):
    areas = pd.read_csv(output_directory / "areas.csv")
    label_areas = (tifffile.imread(output_directory / "labels/embryo.ome.tif") == 2).sum(axis=(2, 3))
    assert areas.groupby("plane").size().tolist() == [26, 25, 24, 23] * 4
    np.testing.assert_array_equal(label_areas[areas["frame"], areas["plane"]], areas["ventricle_area_px"])


def test_command_writes_a_cycle_and_a_mesh_that_match_the_volume(embryo, output_directory):
    edv_nl = pd.read_csv(output_directory / "hearts.csv")["edv_nl"][1]
    cycle_path = output_directory / "cycle/embryo.ome.tif"
    voxel_counts = (tifffile.imread(cycle_path) == 2).sum(axis=(1, 2, 3))
    assert voxel_counts.max() * 1.6**2 * embryo.z_step_um / 1e6 == pytest.approx(edv_nl, rel=0.04)
    assert 16 * workflows.describe_file(cycle_path)["frame_interval_s"] == pytest.approx(60 / 140, rel=0.02)

    mesh = pd.read_csv(output_directory / "meshes/embryo.ventricle_diastole.obj", sep=" ", header=None, index_col=0)
    triangles = mesh.loc["v"].to_numpy()[mesh.loc["f"].to_numpy(int) - 1]
    signed_volume_um3 = np.linalg.det(triangles).sum() / 6
    assert signed_volume_um3 / 1e6 == pytest.approx(edv_nl, rel=0.1)


def test_report_has_the_rate_the_model_caveat_and_an_animation(output_directory):
    report = (output_directory / "report.html").read_text()
    assert "a rate of 140 bpm" in report
    assert "only simulated hearts" in report
    assert "image/webp" in report


def test_spots_command_rejects_a_directory_of_unequal_movies(movie_directory, tmp_path):
    assert run_command("spots", movie_directory, "--stack", "--axes", "ztyx", "--out", tmp_path) == 1
