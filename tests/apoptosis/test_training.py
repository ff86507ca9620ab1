"""Training, ensembles and evaluation."""

import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile

from cytojax.assays import apoptosis
from cytojax.assays.apoptosis.dataset import IGNORED, NEGATIVE, POSITIVE, LabelledMovie, project_tilted
from cytojax.assays.apoptosis.evaluation import score_detector
from cytojax.assays.apoptosis.model import round_to_feature_grid
from cytojax.assays.apoptosis.preprocessing import extract_crop
from cytojax.errors import InputError
from cytojax.workflows import evaluate_apoptosis

from helpers import run_command

TISSUE = {"kind": "leukocytes", "shape": (14, 140, 140), "confluence": 0.4, "dying": 0.5}
# No count from 2 to 8 divides this, so a batch is not split over the virtual devices, which would be slower.
BATCH_SIZE = 17
# The fine-tuning runs once, in the worker that has these tests.


def write_dataset(directory, simulations):
    """Write calibrated movies to `directory`, with their deaths in `tracks.csv` and only the onsets in `onsets.csv`."""
    directory.mkdir()
    metadata = {"axes": "TZYX", "PhysicalSizeX": 0.5, "PhysicalSizeZ": 4, "TimeIncrement": 30}
    deaths_by_name = {}
    for index, simulation in enumerate(simulations):
        tifffile.imwrite(directory / f"movie{index}.ome.tif", simulation.movie, metadata=metadata)
        deaths_by_name[f"movie{index}"] = simulation.deaths
    tracks = pd.concat(deaths_by_name, names=["file"]).reset_index("file")
    tracks.to_csv(directory / "tracks.csv", index=False)
    tracks.groupby(["file", "event"]).head(1).drop(columns="event").to_csv(directory / "onsets.csv", index=False)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory, simulate_movie):
    """A directory with the leukocyte movies `train` and `test`, and a two-member `model` fine-tuned on `train`.

    The parent is the in vitro model, which was trained on nuclei alone, so there is a gain to measure.
    """
    directory = tmp_path_factory.mktemp("training")
    write_dataset(directory / "train", [simulate_movie(seed, **TISSUE) for seed in range(4)])
    write_dataset(directory / "test", [simulate_movie(seed, **TISSUE) for seed in range(4, 8)])
    onsets_path = directory / "train/onsets.csv"
    status = run_command(
        *("train", "apoptosis", "--images", directory / "train", "--labels", onsets_path, onsets_path),
        *("--model", "in_vitro_simulated", "--window-min", 4, "--members", 2, "--out", directory / "model"),
        *("--epochs", 2, "--steps-per-epoch", 30, "--batch-size", BATCH_SIZE, "--learning-rate", 1e-3),
    )
    assert status == 0
    return directory


def test_fine_tuning_improves_detection_on_held_out_movies(experiment):
    def evaluate_model(**settings):
        test_directory = experiment / "test"
        table, notes = evaluate_apoptosis(
            [test_directory], [test_directory / "tracks.csv"], apoptosis.Settings(**settings)
        )
        assert notes == []
        return table.iloc[0]

    before = evaluate_model(model="in_vitro_simulated", window_min=4)
    after = evaluate_model(model=str(experiment / "model"))
    # Measured: 10 of 17 deaths and a TRA of 0.45 before; 14 deaths, 1 false event and a TRA of 0.71 after.
    assert after["found"] >= before["found"] + 2
    assert after["tra"] > before["tra"] + 0.15
    assert after["false_share"] < 0.2


def test_training_writes_the_card_and_the_curves_of_each_member_and_round(experiment):
    card = json.loads((experiment / "model/card.json").read_text())
    assert card["scores"]["crops"]["auc"] > 0.95
    assert card["preprocessing"]["window_min"] == 4
    assert set(card["training"]) >= set(apoptosis.Detector.load().card.training)
    curves = pd.read_csv(experiment / "model/curves.csv")
    assert curves[["round", "epoch", "member"]].to_numpy().tolist() == [[0, 1, 0], [0, 1, 1], [1, 2, 0], [1, 2, 1]]


def test_ensemble_averages_members_that_each_encode_with_their_weights(experiment, simulate_movie):
    ensemble = apoptosis.Detector.load(experiment / "model")
    movie = ensemble.preprocess_movie(simulate_movie(4, **TISSUE).movie)
    frames = np.stack([movie.resize_plane(movie.read_frame(step)) for step in range(movie.step_count)])
    step = 5
    coordinates = movie.propose_cells(frames[step]).coordinates

    def scan_step(model):
        return list(model.scan_movie(movie, frames.__getitem__, lambda _: coordinates))[step]

    member_outputs = []
    for variables in ensemble.members:
        card = dataclasses.replace(ensemble.card, members=ensemble.card.members[:1])
        member_outputs.append(scan_step(apoptosis.Detector(card, jax.tree.map(lambda leaf: leaf[None], variables))))
    first, second = member_outputs
    assert np.abs(first - second).max() > 0.1
    np.testing.assert_allclose(scan_step(ensemble), (first + second) / 2, atol=1e-4)

    sequence = frames[movie.get_sequence_steps(step)]
    centres = round_to_feature_grid(coordinates, ensemble.config)
    crops = np.stack([extract_crop(sequence, centre, ensemble.config.crop) for centre in centres])
    np.testing.assert_allclose(ensemble.classify_crops(crops), (first + second) / 2, atol=1e-3)


def test_evaluate_command_scores_the_training_movies_and_reports_leakage(experiment, tmp_path, capsys):
    tracks_path = experiment / "train/tracks.csv"
    arguments = ["--images", experiment / "train", "--labels", tracks_path, "--model", experiment / "model"]
    assert run_command("evaluate", *arguments, "--out", tmp_path) == 0
    pooled = pd.read_csv(tmp_path / "scores.csv").iloc[0]
    assert pooled["deaths"] == len(pd.read_csv(tracks_path).groupby(["file", "event"]))
    assert pooled["found_share"] > 0.7
    assert pooled["tra"] > 0.7
    assert "trained or validated on 4 of these movies" in capsys.readouterr().out


def test_score_detector_recognises_a_training_movie_under_another_name(experiment, simulate_movie):
    simulation = simulate_movie(0, **TISSUE)
    onsets = simulation.deaths.groupby("event").head(1).drop(columns="event")
    example = apoptosis.Example(movie=simulation.movie, deaths=onsets, name="copy")
    leakage_note, tra_note = score_detector([example], apoptosis.Settings(model=str(experiment / "model"))).notes
    assert "trained or validated on 1 of these movies" in leakage_note
    assert "TRA needs" in tra_note


def test_evaluate_rejects_a_model_for_another_task(experiment):
    with pytest.raises(InputError, match="axons_simulated is a model for axons, not for apoptosis"):
        evaluate_apoptosis(
            [experiment / "test"], [experiment / "test/tracks.csv"], apoptosis.Settings(model="axons_simulated")
        )


@pytest.mark.parametrize(
    ("name", "value"), [("validation_share", 5), ("rounds", 0), ("size", "huge"), ("architecture", "mlp")]
)
def test_train_settings_reject_an_invalid_value_by_name(name, value):
    with pytest.raises(InputError, match=f"{name} .*not '?{value}"):
        apoptosis.TrainSettings(**{name: value})


def test_train_rejects_movies_without_a_death(simulate_movie, tmp_path):
    simulations = [simulate_movie(seed, **TISSUE) for seed in range(2)]
    examples = [apoptosis.Example(movie=simulation.movie, deaths=simulation.deaths[:0]) for simulation in simulations]
    with pytest.raises(InputError, match="one set has 0 sequences of deaths"):
        apoptosis.train(examples, tmp_path)


def test_labelled_movie_follows_a_cell_from_its_onset(model):
    y, x = np.mgrid[:128, :128]
    drifting_cell = [np.hypot(y - 40, x - 30 - frame) < 10 for frame in range(20)]
    pixels = np.float32(drifting_cell) + (np.hypot(y - 90, x - 90) < 10)[None]
    example = apoptosis.Example(movie=pixels, deaths=pd.DataFrame({"frame": [6], "y": 40, "x": 36}))
    labelled = LabelledMovie(example, model.preprocess_movie(pixels, cell_px=20))
    coordinates = np.concatenate(labelled.coordinates_by_step)
    is_drifting_cell = coordinates[:, 0] < 64
    assert (labelled.labels[~is_drifting_cell] == NEGATIVE).all()
    assert set(labelled.labels[is_drifting_cell]) == {NEGATIVE, IGNORED, POSITIVE}
    is_positive = labelled.labels == POSITIVE
    assert labelled.targets[is_positive, 1:].tolist() == [[time, 8 - time] for time in range(5)]
    np.testing.assert_allclose(coordinates[is_positive], [(40, 36 + time) for time in range(5)], atol=1.5)


def test_project_tilted_shifts_each_plane_by_its_height():
    volume = np.zeros((1, 5, 41, 41), np.float32)
    volume[0, 1, 19:22, 19:22] = 1
    volume[0, 4, 30, 20] = 1
    np.testing.assert_allclose(project_tilted(volume, 4, 0, 1), volume.max(axis=1))
    angle = np.radians(30)
    profile = project_tilted(volume, 4, angle, 0)[0, 24:, 20]
    centroid = 24 + np.average(np.arange(len(profile)), weights=profile)
    assert centroid == pytest.approx(20 + 10 * np.cos(angle) + 12 * np.sin(angle), abs=0.4)


@pytest.mark.full
def test_cross_validation_scores_every_movie_once(simulate_movie, tmp_path):
    simulations = [simulate_movie(seed, dying=0.4) for seed in range(4)]
    examples = [apoptosis.Example(movie=simulation.movie, deaths=simulation.deaths) for simulation in simulations]
    settings = apoptosis.TrainSettings(
        model="in_vitro_simulated", folds=2, epochs=1, steps_per_epoch=3, batch_size=BATCH_SIZE, learning_rate=1e-5
    )
    assert apoptosis.train(examples, tmp_path, settings).card.scores["events"]["found_share"] > 0.8
    assert sorted(pd.read_csv(tmp_path / "scores.csv")["file"]) == [f"movie {index}" for index in range(4)]
