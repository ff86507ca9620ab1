"""The inputs of the pattern network, its scores and its training."""

import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn import metrics

from cytojax import ops
from cytojax.assays import axons
from cytojax.assays.axons.patterns.dataset import erode_labels, extract_clip_windows
from cytojax.assays.axons.patterns.windows import compute_fragmentation_mask, iter_window_histograms, select_even_frames
from cytojax.errors import InputError
from cytojax.models import PatternNet

from helpers import run_command

TRAINED_PATTERNS = ("granular", "swelling")
# Both trainings use these hyperparameters, so that they share one compiled step.
TRAINING_OPTIONS = ("--epochs", 1, "--steps-per-epoch", 60, "--batch-size", 32, "--learning-rate", 0.01)


def simulate_clip(pattern, seed):
    frequencies = tuple(float(name == pattern) for name in axons.PATTERNS)
    specimen = axons.Specimen(
        shape=(13, 64, 64), spacing_px=40, degenerating=1, patterns=frequencies, drift_px=0, cell_bodies_per_mpx=0
    )
    return axons.simulate(specimen, seed=seed)


@pytest.fixture(scope="module")
def sheet_path(tmp_path_factory):
    """A sheet of six clips of each trained pattern, the first as a movie and the rest as labels, and a healthy one."""
    directory = tmp_path_factory.mktemp("clips")
    rows = []
    for pattern in TRAINED_PATTERNS:
        for seed in range(6):
            clip = simulate_clip(pattern, seed)
            pixels = clip.movie if seed == 0 else clip.labels
            tifffile.imwrite(directory / f"{pattern}{seed}.tif", pixels, photometric="minisblack")
            rows.append((f"{pattern}{seed}.tif", pattern.title()))
    tifffile.imwrite(directory / "healthy.tif", simulate_clip("granular", 0).labels[[0] * 6], photometric="minisblack")
    rows.append(("healthy.tif", "none"))
    pd.DataFrame(rows, columns=["File", "Pattern"]).to_csv(directory / "clips.csv", sep=";", index=False)
    return directory / "clips.csv"


@given(st.integers(2, 400), st.integers(1, 45))
def test_select_even_frames_returns_nearest_frames(frame_count, step_count):
    frames = select_even_frames(np.arange(frame_count), step_count)
    assert np.abs(frames - np.linspace(0, frame_count - 1, step_count + 1)).max() <= 0.5


def test_fragmentation_mask_excludes_small_shifts_and_flicker():
    shifting_row, flickering_row, vanishing_row, fragmenting_row = rows = [5, 15, 25, 35]
    labels = np.zeros((8, 40, 10), np.uint8)
    labels[:, rows] = 1
    labels[4:, shifting_row] = 0
    labels[4:, shifting_row + 2] = 1
    labels[[3, 7], flickering_row] = 0
    labels[5:, vanishing_row] = 0
    labels[5:, fragmenting_row] = 3
    is_intact, is_degenerated = compute_fragmentation_mask(labels)
    assert np.flatnonzero(is_intact[:, 0]).tolist() == rows
    assert np.flatnonzero(is_degenerated[:, 0]).tolist() == [vanishing_row, fragmenting_row]


def test_tiled_histograms_equal_those_of_full_image():
    labels = np.random.default_rng(0).integers(4, size=(3, 300, 270), dtype=np.uint8)
    expected = np.asarray(ops.transition_histograms(labels))
    tiled = np.zeros_like(expected)
    for cells, histograms in iter_window_histograms(labels, np.ones(expected.shape[:2], bool)):
        tiled[cells] = histograms
    np.testing.assert_array_equal(tiled, expected)


def test_erode_labels_matches_scipy_erosion_with_cross():
    labels = 2 * (np.random.default_rng(0).random((2, 30, 30)) < 0.93).astype(np.uint8)
    cross = np.zeros((1, 5, 5), bool)
    cross[:, 2, :] = True
    cross[:, :, 2] = True
    np.testing.assert_array_equal(erode_labels(labels, 5), 2 * ndimage.binary_erosion(labels, cross, border_value=1))


def test_score_patterns_matches_sklearn():
    predicted, expected = np.random.default_rng(0).random((2, 50, 4)) < 0.4
    scores = axons.score_patterns(predicted, expected)
    reference = metrics.precision_recall_fscore_support(expected, predicted, average=None)
    np.testing.assert_allclose(scores[["precision", "recall", "f1", "labelled"]].T, reference)


@pytest.mark.usefixtures("single_device")
def test_command_trains_ensemble_from_random_weights(sheet_path, tmp_path):
    options = ("--members", 2, "--folds", 0, *TRAINING_OPTIONS)
    assert run_command("train", "patterns", "--clips", sheet_path, "--out", tmp_path, *options) == 0
    model = axons.PatternClassifier.load(tmp_path)
    network = PatternNet(model.config)

    clips = [
        axons.Clip(labels=simulate_clip(pattern, seed).labels, patterns=[pattern])
        for pattern in TRAINED_PATTERNS
        for seed in range(100, 104)
    ]
    windows = [extract_clip_windows(clip, model.config.steps, erode=False).original for clip in clips]
    histograms = np.concatenate([part.histograms for part in windows], dtype=np.float32)
    expected_patterns = np.concatenate([part.targets for part in windows]).argmax(axis=1)

    def compute_accuracy(classifier):
        return np.mean(classifier.describe(histograms)["probabilities"].argmax(axis=1) == expected_patterns)

    random_weights = jax.jit(network.init)(jax.random.key(0), histograms[:1])
    untrained = dataclasses.replace(model, weights=jax.tree.map(lambda leaf: np.stack([leaf, leaf]), random_weights))
    assert compute_accuracy(untrained) < 0.7
    assert compute_accuracy(model) > 0.85

    logits, features = zip(*(jax.jit(network.apply)(weights, histograms) for weights in model.members), strict=True)
    is_learned = np.isin(axons.PATTERNS, TRAINED_PATTERNS)
    member_probabilities = np.asarray(jax.nn.sigmoid(np.stack(logits))) * is_learned
    assert np.ptp(member_probabilities, axis=0).max() > 0.05
    outputs = model.describe(histograms)
    np.testing.assert_allclose(outputs["probabilities"], member_probabilities.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(outputs["features"], features[0], atol=1e-4)


@pytest.mark.usefixtures("single_device")
@pytest.mark.full
def test_command_fine_tunes_with_cross_validation(sheet_path, tmp_path, capsys):
    options = ("--model", "patterns_simulated", "--folds", 2, *TRAINING_OPTIONS)
    assert run_command("train", "patterns", "--clips", sheet_path, "--out", tmp_path, *options) == 0
    assert "12 clips in 2-fold cross-validation" in capsys.readouterr().out
    card = json.loads((tmp_path / "card.json").read_text())
    assert card["learned_classes"] == list(TRAINED_PATTERNS)
    assert min(card["scores"]["clips"][pattern]["f1"] for pattern in TRAINED_PATTERNS) > 0.8
    assert pd.read_csv(tmp_path / "clips.csv")["labelled"].tolist() == np.repeat(TRAINED_PATTERNS, 6).tolist()
    assert "healthy.tif" in (tmp_path / "report.html").read_text()
    assert not any(str(tmp_path) in path.read_text() for path in tmp_path.rglob("commit_success.txt"))

    movie = axons.simulate(axons.Specimen(shape=(9, 192, 256), degenerating=1, patterns=(0, 0, 1, 0))).movie
    patterns = axons.analyse([movie], settings=axons.Settings(pattern_model=str(tmp_path))).patterns.set_index(
        "pattern"
    )
    assert patterns.loc["swelling", "percent"] > 70
    assert patterns.loc["transport", "note"] == "the model never learned it"


def test_train_patterns_names_every_invalid_clip(tmp_path):
    labels = simulate_clip("granular", 0).labels
    clips = [axons.Clip(labels=labels, patterns=["wallerian"]), axons.Clip(labels=labels[:3], patterns=["granular"])]
    with pytest.raises(InputError, match=r"clip 0: there is no pattern 'wallerian'.*\nclip 1: .* at least 5 frames"):
        axons.train_patterns(clips, tmp_path)


def test_train_patterns_rejects_set_without_degeneration(tmp_path):
    clip = axons.Clip(labels=np.ones((5, 16, 16), np.uint8), patterns=[])
    with pytest.raises(InputError, match="none of the 2 clips shows an axon"):
        axons.train_patterns([clip, clip], tmp_path)
