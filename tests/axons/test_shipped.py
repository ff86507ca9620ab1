"""The assay with its shipped models and default settings."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from skimage.feature import match_template

from cytojax import workflows
from cytojax.assays import axons
from cytojax.assays.common import MemorySink
from cytojax.errors import InputError
from cytojax.io.options import Calibration, ReadOptions

from helpers import run_command

SPECIMEN = axons.Specimen(shape=(25, 192, 256), spacing_px=35, degenerating=1)


def simulate_field(seed=0, **changes):
    return axons.simulate(dataclasses.replace(SPECIMEN, **changes), seed=seed)


def write_calibrated_movie(path):
    movie = simulate_field(shape=(9, 192, 256), drift_px=12).movie
    metadata = {"axes": "TYX", "unit": "um", "finterval": 1800}
    tifffile.imwrite(path, movie, imagej=True, resolution=(2, 2), metadata=metadata)
    return movie


def read_crop(output_directory):
    transforms = pd.read_csv(output_directory / "transforms.csv")
    return transforms.loc[0, ["crop_top", "crop_left", "crop_height", "crop_width"]].tolist()


def test_simulate_gives_same_field_at_any_frame_rate():
    sparse = simulate_field(shape=(3, 64, 64))
    dense = simulate_field(shape=(5, 64, 64))
    np.testing.assert_array_equal(sparse.labels, dense.labels[::2])


def test_segmenter_reaches_documented_f1_on_unseen_fields():
    model = axons.Segmenter.load()
    fields = [
        axons.simulate(axons.Specimen.random(seed), seed=seed, times=[seed % 10 / 9])
        for seed in range(5_000_000, 5_000_060)
    ]
    predicted = [model.segment(field.movie[0]) for field in fields]
    scores = axons.score_labels(predicted, [field.labels[0] for field in fields])
    # The F1 of 60 fields varies by about 0.05 around the manual's figures.
    np.testing.assert_array_less([0.84, 0.65, 0.6], scores["f1"][1:])


def test_segmenter_rejects_debris_in_field_without_axons():
    image = simulate_field(shape=(1, 256, 256), spacing_px=np.inf, debris_per_mpx=200).movie[0]
    assert np.mean(axons.Segmenter.load().segment(image) > 0) < 0.002


def test_shipped_models_summarise_their_cards():
    assert axons.Segmenter.load().summary() == [
        "F1 against labels on 80 images that selected the best epoch: "
        "foreground 0.91, axon 0.88, swelling 0.74, fragment 0.78."
    ]
    assert "granular 0.91, retraction 0.98" in axons.PatternClassifier.load().summary()[0]


@pytest.mark.parametrize("pattern", axons.PATTERNS)
def test_analyse_identifies_simulated_pattern(pattern):
    frequencies = tuple(float(name == pattern) for name in axons.PATTERNS)
    patterns = axons.analyse([simulate_field(7, patterns=frequencies).movie]).patterns.set_index("pattern")
    assert patterns["percent"].idxmax() == pattern
    assert patterns["degenerated_percent"].min() > 85


@pytest.mark.parametrize("contrast", ["phase", "fluorescence"])
def test_analyse_finds_no_degeneration_in_drifting_healthy_movie(contrast):
    field = simulate_field(contrast=contrast, degenerating=0, drift_px=20, turn_degrees=1, shape=(10, 192, 256))
    results = axons.analyse([field.movie])
    np.testing.assert_allclose(results.areas[["drift_y", "drift_x"]], field.drift[:, :2], atol=0.5)
    assert results.patterns["degenerated_percent"].max() < 5
    assert results.areas["degeneration_index"].max() < 0.05


@pytest.mark.parametrize("frame_counts", [(13, 49), pytest.param((10, 300), marks=pytest.mark.full)])
def test_patterns_are_independent_of_frame_rate(frame_counts):
    movies = [simulate_field(shape=(frame_count, 192, 256)).movie for frame_count in frame_counts]
    sparse_percent, dense_percent = axons.analyse(movies).patterns["percent"].to_numpy().reshape(2, 4)
    np.testing.assert_allclose(sparse_percent, dense_percent, atol=10)


def test_analyse_gives_empty_values_and_notes_for_unmeasurable_input():
    movie = simulate_field(shape=(9, 192, 256)).movie
    movie[4] = 7
    unrelated_frames = np.stack([simulate_field(seed, shape=(1, 192, 256)).movie[0] for seed in range(1, 6)])
    results = axons.analyse([movie, movie[0], unrelated_frames, 0 * movie[0]])
    areas = results.areas.set_index(["file", "frame"])
    patterns = results.patterns.groupby("file").first()
    assert areas.loc[("0", 4)][["axon_px", "drift_y", "note"]].dropna().tolist() == ["the frame is blank"]
    assert areas.loc["2", "drift_y"].count() == 1
    assert areas.loc["2", "note"][1:].eq("it could not be aligned").all()
    assert patterns["percent"].notna().tolist() == [True, False, False, False]
    assert "at least 5 frames" in patterns["note"]["1"]
    assert "could be aligned" in patterns["note"]["2"]
    assert results.replicates["axon_auc"].notna().tolist() == [True, False, False, False]
    assert next(results.labels(1)).shape == movie[0].shape
    unaligned_results = axons.analyse([unrelated_frames], settings=axons.Settings(unrelated=True))
    assert unaligned_results.course["axon_percent"].count() == 5


def test_command_writes_images_that_match_its_tables_and_analyse(tmp_path):
    movie = write_calibrated_movie(tmp_path / "a.tif")
    output_directory = tmp_path / "out"
    assert run_command("axons", tmp_path / "a.tif", "--out", output_directory, "--save-aligned") == 0
    top, left, height, width = read_crop(output_directory)
    images = {
        kind: tifffile.imread(output_directory / kind / "a.ome.tif") for kind in ("labels", "aligned", "patterns")
    }
    assert images["labels"].shape == images["aligned"].shape == (9, height, width) < movie.shape
    np.testing.assert_array_equal(images["aligned"][0], movie[0, top : top + height, left : left + width])
    metadata = workflows.describe_file(output_directory / "labels/a.ome.tif")
    assert metadata["pixel_size_um"] == 0.5
    assert metadata["frame_interval_s"] == 1800

    areas = pd.read_csv(output_directory / "areas.csv")
    is_fragment = images["labels"] == 3
    np.testing.assert_array_equal(areas["fragment_px"], is_fragment.sum(axis=(1, 2)))
    assert areas["fragment_count"].tolist() == [ndimage.label(mask, np.ones((3, 3)))[1] for mask in is_fragment]
    np.testing.assert_allclose(areas["time_h"], np.arange(9) / 2)
    *pattern_areas, degenerated_area = images["patterns"].sum(axis=(1, 2))
    percent = pd.read_csv(output_directory / "patterns.csv")["percent"]
    np.testing.assert_allclose(percent, 100 * np.array(pattern_areas) / degenerated_area, rtol=1e-5)
    assert "simulated fields alone" in (output_directory / "report.html").read_text()

    sink = MemorySink()
    axons.analyse([movie], {"pixel_size_um": [0.5]}, axons.Settings(save_aligned=True), sink=sink)
    for kind, expected in images.items():
        np.testing.assert_array_equal(sink.stacks[0, kind].squeeze(), expected)


def test_command_writes_pattern_masks_as_zarr_channels(tmp_path):
    write_calibrated_movie(tmp_path / "a.tif")
    output_directory = tmp_path / "out"
    assert (
        run_command("axons", tmp_path / "a.tif", "--out", output_directory, "--save-aligned", "--format", "zarr") == 0
    )
    _, _, height, width = read_crop(output_directory)
    metadata = json.loads((output_directory / "patterns/a.ome.zarr/0/zarr.json").read_text())
    assert metadata["shape"] == [1, 5, 1, height, width]


def test_areas_are_independent_of_pixel_size():
    image = simulate_field(shape=(2, 128, 128), degenerating=0.5).movie[1]
    areas = axons.analyse([image, image.repeat(4, 0).repeat(4, 1)], {"pixel_size_um": [0.2, 0.05]}).areas
    assert areas["total_um2"][1] == pytest.approx(areas["total_um2"][0], rel=0.1)


def test_load_lists_shipped_models_for_unknown_name():
    with pytest.raises(InputError, match="Choose axons_simulated, or"):
        axons.Segmenter.load("axon")


def test_degeneration_index_rises_only_in_real_cut_axons(data, tmp_path):
    scenes = [data / "axons/neuritex" / name for name in ("007", "008", "010", "011")]
    reading = ReadOptions(stack=True, calibration=Calibration(pixel_size_um=0.221))
    areas = workflows.run_axons(scenes, tmp_path, reading=reading).results.areas
    uncut, cut = areas["degeneration_index"].to_numpy().reshape(2, 2, 7)
    assert uncut.max() < 0.05
    assert cut[:, 0].max() < 0.05
    assert np.diff(cut).min() > -0.005
    assert cut[:, -1].min() > 0.8
    assert areas["drift_y"].count() == 28


@pytest.mark.full
def test_real_vincristine_movie_shows_swelling_without_fragmentation(data, tmp_path):
    path = data / "axons/vincristine_100nM.tif"
    areas = workflows.run_axons([path], tmp_path).results.areas
    movie = tifffile.imread(path).astype(float)
    # These three specks are fixed to the dish. The long piece of debris in the centre is not: it moves 3 pixels more.
    specks = [(295, 25), (119, 601), (311, 545)]
    for frame, drift in zip(movie, areas[["drift_y", "drift_x"]].to_numpy(), strict=True):
        correlations = [
            match_template(frame[y - 24 : y + 24, x - 24 : x + 24], movie[0, y - 10 : y + 10, x - 10 : x + 10])
            for y, x in specks
        ]
        peaks = [np.unravel_index(correlation.argmax(), correlation.shape) for correlation in correlations]
        expected = np.mean(peaks, axis=0) - (24 - 10)
        assert np.hypot(*drift - expected) < 1.6  # The peaks have integer coordinates.
    assert areas["degeneration_index"].max() < 0.04
    swelling_fraction = areas["swelling_px"] / areas[["axon_px", "swelling_px", "fragment_px"]].sum(axis=1)
    assert swelling_fraction[-5:].min() > 2 * swelling_fraction[0]
