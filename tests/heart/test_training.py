"""Fine-tuning, ensembles and evaluation of the heart model.

The labels here include 4 pixels of the wall. The shipped model does not follow that convention, and neither new
thresholds nor new batch statistics can make it do so: the weights must learn it.
"""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage, special

from cytojax import workflows
from cytojax.assays import heart
from cytojax.assays.heart.dataset import extract_labelled_frames
from cytojax.assays.heart.evaluation import score_heart_model
from cytojax.assays.heart.training import HeartTrainingProblem
from cytojax.errors import InputError
from cytojax.models import SegNet

from helpers import run_command

CHAMBERS = ["atrium", "ventricle"]
# With batches this small, a rate of 2e-3 sometimes makes the network confuse the chambers.
SCHEDULE_OPTIONS = ["--epochs", 1, "--steps-per-epoch", 60, "--batch-size", 2, "--learning-rate", 5e-4]


def simulate_stack(seed, frame_count=1):
    """Return a `(t, z, y, x)` recording, and labels that extend into the wall in its first frame only."""
    recording, labels, *_ = heart.simulate(heart.Specimen(shape=(frame_count, 8, 160, 160)), seed=seed, volumes=False)
    labels = np.where(labels > 0, labels, ndimage.maximum_filter(labels, (1, 1, 9, 9)))
    labels[1:] = 0
    return recording, labels


def simulate_example(seed):
    recording, labels = simulate_stack(seed)
    labels_by_frame = {(0, z): plane for z, plane in enumerate(labels[0]) if plane.any()}
    return heart.Example(recording=recording, labels=labels_by_frame, name=f"embryo {seed}")


def write_stacks(directory, stack_count):
    """Write `stack_count` sparsely labelled stacks to `images` and `labels` in `directory`."""
    for kind in ("images", "labels"):
        (directory / kind).mkdir()
    for index in range(stack_count):
        recording, labels = simulate_stack(8_000_010 + index, frame_count=2)
        tifffile.imwrite(directory / f"images/stack{index}.ome.tif", recording, metadata={"axes": "TZYX"})
        tifffile.imwrite(directory / f"labels/stack{index}.tif", labels)


def compute_dice(model, examples):
    """Return the Dice of `model` on `examples`, for the atrium and the ventricle."""
    predicted = [labels for example in examples for labels in model.segment(example.recording, list(example.labels))]
    expected = [labels for example in examples for labels in example.labels.values()]
    return heart.score_labels(predicted, expected).set_index("class")["f1"][CHAMBERS].to_numpy()


def replace_thresholds(model, threshold):
    return model.update_card(thresholds=dict.fromkeys(CHAMBERS, threshold))


def run_training(*arguments):
    """Fine-tune the shipped model on one device, because splitting batches over virtual devices is slow."""
    devices = jax.devices()[:1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "devices", lambda *_: devices)
        assert run_command("train", "heart", "--model", "heart_simulated", *SCHEDULE_OPTIONS, *arguments) == 0


@pytest.fixture(scope="module")
def shipped_model():
    return heart.Segmenter.load()


@pytest.fixture(scope="module")
def held_out_examples():
    return [simulate_example(seed) for seed in (8_000_014, 8_000_015)]


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """`images` and `labels` of three sparsely labelled stacks, and of two single frames of a fourth heart."""
    directory = tmp_path_factory.mktemp("dataset")
    write_stacks(directory, stack_count=3)
    recording, labels = simulate_stack(8_000_013)
    for z in (3, 4):
        tifffile.imwrite(directory / f"images/frame{z}.tif", recording[0, z])
        tifffile.imwrite(directory / f"labels/frame{z}_mask.tif", labels[0, z])
    return directory


@pytest.fixture(scope="module")
def dataset_options(dataset_directory):
    return ["--images", dataset_directory / "images", "--labels", dataset_directory / "labels"]


@pytest.fixture(scope="module")
def model_directory(dataset_options, tmp_path_factory):
    """An ensemble of two members, fine-tuned from the shipped model."""
    directory = tmp_path_factory.mktemp("model")
    run_training(*dataset_options, "--members", 2, "--out", directory)
    return directory


@pytest.fixture(scope="module")
def ensemble(model_directory):
    return heart.Segmenter.load(model_directory)


def test_fine_tuning_improves_dice_on_held_out_hearts(shipped_model, ensemble, held_out_examples):
    # The lowest threshold that training may fit is the most favourable one for the shipped weights.
    initial_dice = compute_dice(replace_thresholds(shipped_model, 0.2), held_out_examples)
    final_dice = compute_dice(ensemble, held_out_examples)
    assert (final_dice > initial_dice + 0.04).all()
    assert (final_dice > 0.85).all()
    assert min(ensemble.card.scores["validation_dice"].values()) > 0.8


def test_ensemble_labels_follow_the_mean_of_the_members_class_probabilities(ensemble, held_out_examples):
    frames = extract_labelled_frames(held_out_examples[0]).frames.astype(np.float32)
    apply_network = jax.jit(SegNet(ensemble.config).apply)
    logits = np.array([apply_network(variables, 4 * frames[..., None] - 1) for variables in ensemble.members])
    probabilities = special.softmax(logits, axis=-1)
    predicted = replace_thresholds(ensemble, 0.5).label_frames(frames)

    def count_mismatches(class_probabilities):
        expected = np.where(class_probabilities[..., 0] < 0.5, 1 + class_probabilities[..., 1:].argmax(axis=-1), 0)
        return np.count_nonzero(predicted != expected)

    assert ensemble.member_count == 2
    assert count_mismatches(probabilities.mean(axis=0)) <= 2  # A pixel on the threshold may round either way.
    assert min(map(count_mismatches, probabilities)) > 50


def test_evaluate_scores_only_labelled_frames_and_reports_leakage(
    dataset_directory, dataset_options, model_directory, tmp_path, capsys
):
    assert run_command("evaluate", *dataset_options, "--model", model_directory, "--out", tmp_path) == 0
    scores = pd.read_csv(tmp_path / "scores.csv")
    label_paths = (dataset_directory / "labels").iterdir()
    assert scores["labelled_px"][0] == sum(np.count_nonzero(tifffile.imread(path)) for path in label_paths)
    assert scores["f1"].min() > 0.8
    assert "trained or validated on" in capsys.readouterr().out


def test_score_heart_model_recognises_training_data_by_its_pixels(
    dataset_directory, model_directory, held_out_examples
):
    settings = heart.Settings(model=str(model_directory))
    same_name = dataclasses.replace(held_out_examples[0], name="stack0.ome.tif")
    same_pixels = dataclasses.replace(
        held_out_examples[0], recording=tifffile.imread(dataset_directory / "images/stack0.ome.tif")
    )
    assert score_heart_model({"rater": [same_name]}, settings).notes == []
    assert "trained or validated on" in score_heart_model({"rater": [same_pixels]}, settings).notes[0]


def test_evaluate_rejects_labels_of_another_shape(tmp_path):
    for kind, frame_count in (("images", 6), ("labels", 5)):
        (tmp_path / kind).mkdir()
        tifffile.imwrite(tmp_path / kind / "movie.tif", np.ones((frame_count, 16, 16), np.uint8))
    with pytest.raises(InputError, match=r"its shape is \(5, 16, 16\)"):
        workflows.evaluate_heart([tmp_path / "images"], [tmp_path / "labels"])


def test_fit_thresholds_equalises_predicted_and_labelled_areas(shipped_model, held_out_examples):
    frames = extract_labelled_frames(held_out_examples[0]).frames.astype(np.float32)
    expected = {"atrium": 0.3, "ventricle": 0.8}
    labels = shipped_model.update_card(thresholds=expected).label_frames(frames)
    assert shipped_model.fit_thresholds(frames, labels) == pytest.approx(expected, abs=0.01)


def test_training_scores_each_held_out_example_with_the_model_of_its_fold(shipped_model, held_out_examples):
    problem = HeartTrainingProblem(heart.TrainSettings(folds=2))
    prepared = problem.prepare_example(held_out_examples[0])
    exact_data = prepared.data._replace(labels=shipped_model.label_frames(prepared.data.frames.astype(np.float32)))
    example = dataclasses.replace(prepared, data=exact_data)
    held_out = [(example, shipped_model), (example, replace_thresholds(shipped_model, 1))]
    # One model finds every pixel and the other none, so the precision is 1 and the recall is 1/2.
    dice = problem.evaluate_model(shipped_model, held_out, "2 recordings").scores["validation_dice"]
    assert dice == pytest.approx(dict.fromkeys(CHAMBERS, 2 / 3), abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({}, "recording 0: none of its frames is labelled"),
        ({(2, 0): np.ones((16, 16))}, r"key \(t=2, z=0\)"),
        ({(0, 0): np.ones((16, 8))}, r"shape \(16, 8\); expected \(16, 16\)"),
        ({(0, 0): np.full((16, 16), 3)}, "have the value 3"),
        ({(0, 0): np.eye(16)}, "no label shows the ventricle"),
    ],
)
def test_train_rejects_invalid_labels(labels, message, tmp_path):
    with pytest.raises(InputError, match=message):
        heart.train([heart.Example(recording=np.zeros((2, 16, 16)), labels=labels)], tmp_path)


@pytest.mark.full
def test_cross_validation_measures_the_gain_of_fine_tuning(tmp_path, capsys):
    write_stacks(tmp_path, stack_count=10)
    images = tmp_path / "images"
    labels = tmp_path / "labels"
    run_training("--images", images, "--labels", labels, "--folds", 2, "--out", tmp_path / "model")
    assert "Dice in cross-validation" in capsys.readouterr().out
    assert "10 recordings in 2-fold cross-validation" in (tmp_path / "model/report.html").read_text()
    initial_dice = workflows.evaluate_heart([images], [labels])[0].set_index("class")["f1"]
    final_dice = heart.Segmenter.load(tmp_path / "model").card.scores["validation_dice"]
    assert all(final_dice[chamber] > max(0.8, initial_dice[chamber] + 0.04) for chamber in CHAMBERS), final_dice
