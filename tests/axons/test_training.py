"""The training of the segmentation network, and the uses of one small ensemble that the command trains."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from skimage import draw

from cytojax.assays import axons
from cytojax.assays.axons import training
from cytojax.assays.axons.examples import ExampleConverter
from cytojax.assays.axons.kernels import normalise_intensity, standardise_intensity
from cytojax.assays.axons.preprocessing import compute_grey_range
from cytojax.errors import InputError
from cytojax.models import ResNetConfig, UNet, UNetConfig
from cytojax.workflows import describe_file

from helpers import run_command, run_python, run_script_on_hosts
from toys import flatten_members

pytestmark = pytest.mark.usefixtures("single_device")
# Trainings with equal hyperparameters share one compiled step, which costs more than their updates do.
# Fragments are learned last: after half as many steps, their F1 is still rising and depends on the seed.
HYPERPARAMETERS = {"crop_px": 32, "batch_size": 4, "epochs": 2, "steps_per_epoch": 240, "learning_rate": 0.004}
TWO_STEPS = {"crop_px": 32, "batch_size": 1, "epochs": 1, "steps_per_epoch": 2}


def simulate_scene(seed, size=96):
    """Return an example with lines for axons, bright discs on them for swellings, and squares for fragments."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((size, size), np.uint8)
    lines = [draw.line(rng.integers(size - 2), 0, rng.integers(size - 2), size - 1) for _ in range(3)]
    for y, x in rng.integers(size - 5, size=(4, 2)):
        labels[y : y + 5, x : x + 5] = 3
    for rows, columns in lines:
        labels[rows + np.arange(3)[:, None], columns] = 1
        index = rng.integers(len(rows))
        labels[draw.disk((rows[index] + 1, columns[index]), 5, shape=labels.shape)] = 2
    image = np.array([100, 400, 900, 650])[labels] + rng.normal(0, 15, labels.shape)
    return axons.Example(image=image.astype(np.uint16), labels=labels, name=f"scene{seed}")


TRAINING_SCENES = [simulate_scene(seed) for seed in range(8)]
TEST_SCENES = [simulate_scene(seed) for seed in range(100, 104)]


def run_with_options(*arguments, **options):
    """Run the command with `arguments`, and with each of `options` as `--name value`."""
    option_words = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    return run_command(*arguments, *option_words)


def write_examples(directory, examples):
    """Write `examples` as files, and return the options `images` and `labels` for them."""
    paths = {"images": directory / "images", "labels": directory / "labels"}
    for path in paths.values():
        path.mkdir(parents=True)
    for example in examples:
        tifffile.imwrite(paths["images"] / f"{example.name}.tif", example.image)
        Image.fromarray(example.labels).save(paths["labels"] / f"{example.name}_mask.png")
    return paths


def compute_f1(model, examples=TEST_SCENES, **options):
    """Return the F1 of the foreground, axons, swellings and fragments."""
    predicted = [model.segment(example.image, **options) for example in examples]
    return axons.score_labels(predicted, [example.labels for example in examples])["f1"].to_numpy()


def convert_to_binary_masks(examples, foreground=axons.UNION):
    return [dataclasses.replace(example, labels=np.uint8(foreground) * (example.labels > 0)) for example in examples]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    labels = write_examples(root, TRAINING_SCENES)["labels"]
    files = [f"images/{example.name}.tif" for example in TRAINING_SCENES]
    pd.DataFrame({"file": files, "subject": list("aabbccdd"), "pixel_size_um": 0.5}).to_csv(
        root / "sheet.csv", index=False
    )
    paths = {"images": root / "sheet.csv", "labels": labels, "out": root / "model"}
    assert run_with_options("train", "axons", **paths, members=2, **HYPERPARAMETERS) == 0
    return root / "model"


@pytest.fixture(scope="module")
def model(model_directory):
    return axons.Segmenter.load(model_directory)


@pytest.fixture
def tiny_architecture(monkeypatch):
    """Replace the compact u-net with one that compiles faster, for tests that do not depend on what it learns."""
    encoder = ResNetConfig(stem_width=4, stem_size=3, widths=(4,), depths=(1,), bottleneck=False)
    monkeypatch.setattr(UNetConfig, "compact", lambda: UNetConfig(encoder=encoder, decoder=(4,)))


def test_command_trains_accurate_model_and_records_its_data(model_directory, model):
    np.testing.assert_array_less(0.8, compute_f1(model))
    file_names = sorted(path.name for path in model_directory.iterdir())
    assert file_names == ["card.json", "curves.csv", "report.html", "weights"]
    assert model.card.pixel_size_um == 0.5
    assert model.card.learned_classes == model.card.classes
    first_seed, second_seed = (int(name.removeprefix("scene")[0]) for name in model.card.training_data["validation"])
    assert first_seed // 2 == second_seed // 2  # They are the two images of one subject.


def test_predict_returns_mean_and_standard_deviation_of_members(model):
    image = simulate_scene(0, 128).image
    inputs = standardise_intensity(normalise_intensity(image.astype(np.float32), *compute_grey_range(image)))
    apply = jax.jit(UNet(model.config).apply)
    probabilities = np.array([jax.nn.softmax(apply(weights, inputs[None, ..., None])[0]) for weights in model.members])
    assert np.abs(probabilities[0] - probabilities[1]).max() > 0.1
    prediction = model.predict(image)
    np.testing.assert_allclose(prediction.probabilities, probabilities.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(prediction.disagreement, probabilities.std(axis=0).max(axis=-1), atol=1e-5)


@pytest.mark.parametrize(("pixel_size_um", "tolerance"), [(None, 1e-5), (0.41, 1e-3)])
def test_tiled_prediction_equals_untiled(model, pixel_size_um, tolerance):
    image = np.tile(TRAINING_SCENES[0].image, (7, 6))[:-5, :-9]
    untiled = model.predict(image, pixel_size_um=pixel_size_um, window_px=2048)
    tiled = model.predict(image, pixel_size_um=pixel_size_um, window_px=448)
    np.testing.assert_allclose(tiled.probabilities, untiled.probabilities, atol=tolerance)


def test_segment_resizes_images_to_model_pixel_size(model):
    enlarged = [
        axons.Example(image=scene.image.repeat(3, 0).repeat(3, 1), labels=scene.labels.repeat(3, 0).repeat(3, 1))
        for scene in TEST_SCENES
    ]
    assert compute_f1(model, enlarged, pixel_size_um=0.5 / 3).min() > 0.75 > compute_f1(model, enlarged).min()
    with pytest.raises(InputError, match=r"pixel_size_um=500 differs from the model's 0\.5 by a factor of 1000"):
        model.segment(enlarged[0].image, pixel_size_um=500)


def test_predict_is_invariant_to_gain_and_offset(model):
    image = TEST_SCENES[0].image
    expected = model.predict(image).probabilities
    np.testing.assert_allclose(model.predict(image / 4095 + 7).probabilities, expected, atol=1e-3)


def test_axons_command_measures_files_with_trained_model(model_directory, model, tmp_path):
    movie = np.stack([TEST_SCENES[0].image, 0 * TEST_SCENES[0].image, TEST_SCENES[1].image])
    tifffile.imwrite(tmp_path / "movie.tif", movie, photometric="minisblack")
    tifffile.imwrite(tmp_path / "training_image.tif", TRAINING_SCENES[0].image)
    tifffile.imwrite(tmp_path / "z_stack.ome.tif", movie, photometric="minisblack", metadata={"axes": "ZYX"})
    options = {"model": model_directory, "out": tmp_path / "out", "pixel_size_um": 0.5}
    assert run_with_options("axons", tmp_path, "--unrelated", **options) == 1
    assert "3 planes in depth" in json.loads((tmp_path / "out/run.json").read_text())["failures"][0]

    labels = tifffile.imread(tmp_path / "out/labels/movie.ome.tif")
    np.testing.assert_array_equal(labels[2], model.segment(movie[2]))
    assert describe_file(tmp_path / "out/labels/movie.ome.tif")["axes"] == "tyx"
    areas = pd.read_csv(tmp_path / "out/areas.csv")[: len(movie)].set_index("frame")
    class_areas = np.bincount(labels[2].ravel())[1:]
    assert areas.loc[2, ["axon_px", "swelling_px", "fragment_px"]].tolist() == class_areas.tolist()
    assert areas.loc[2, "degeneration_index"] == pytest.approx(class_areas[2] / class_areas.sum())
    assert areas.loc[2, "total_um2"] == pytest.approx(class_areas.sum() * 0.5**2)
    assert areas.loc[1, "note"].startswith("the frame is blank;")
    assert areas["axon_px"].count() == 2
    assert pd.read_csv(tmp_path / "out/label_next.csv")["file"].tolist() == [str(tmp_path / "movie.tif")]
    array_areas = axons.analyse([movie], settings=axons.Settings(model=str(model_directory), unrelated=True)).areas
    np.testing.assert_allclose(array_areas["degeneration_index"], areas["degeneration_index"], rtol=1e-6)


@pytest.mark.parametrize(
    "distort_image",
    [lambda image: 1000 - image, lambda image: np.random.default_rng(0).normal(image, 2 * image.std())],
    ids=["inverted", "noisy"],
)
def test_label_next_ranks_out_of_distribution_image_first(model_directory, distort_image):
    image = TEST_SCENES[0].image
    settings = axons.Settings(model=str(model_directory))
    results = axons.analyse([image, distort_image(image), TEST_SCENES[1].image], settings=settings)
    assert results.label_next["file"][0] == "1"


def test_evaluate_scores_model_against_each_of_two_raters(model_directory, model, tmp_path, capsys):
    first = write_examples(tmp_path / "first", TEST_SCENES)
    without_fragments = [dataclasses.replace(scene, labels=scene.labels % 3) for scene in TEST_SCENES]
    second = write_examples(tmp_path / "second", without_fragments)
    options = {"images": first["images"], "model": model_directory, "out": tmp_path / "out"}
    assert run_with_options("evaluate", "--labels", first["labels"], second["labels"], **options) == 0
    f1 = pd.read_csv(tmp_path / "out/scores.csv").set_index(["scored", "against"]).sort_index(kind="stable")["f1"]
    np.testing.assert_allclose(f1["model", str(first["labels"])], compute_f1(model), rtol=1e-6)
    assert f1[str(second["labels"]), str(first["labels"])].tolist()[1:] == [1, 1, 0]
    assert "trained or validated" not in capsys.readouterr().out


def test_evaluate_warns_of_training_images(model_directory, capsys):
    root = model_directory.parent
    assert run_with_options("evaluate", images=root / "images", labels=root / "labels", model=model_directory) == 0
    assert "trained or validated on 8 of these" in capsys.readouterr().out


def test_fine_tuning_on_binary_masks_preserves_classes(model_directory, model, tmp_path):
    settings = axons.TrainSettings(model=str(model_directory), members=1, **HYPERPARAMETERS)
    tuned = axons.train(convert_to_binary_masks(TRAINING_SCENES), tmp_path, settings)
    assert tuned.card.learned_classes == tuned.card.classes
    tuned_f1 = compute_f1(tuned)
    np.testing.assert_array_less(0.75, tuned_f1)
    np.testing.assert_array_less(compute_f1(model) - 0.03, tuned_f1)


@pytest.mark.full
def test_distillation_learns_without_labels(model_directory, tmp_path):
    paths = {"images": model_directory.parent / "images", "teacher": model_directory, "out": tmp_path}
    assert run_with_options("train", "axons", **paths, **HYPERPARAMETERS) == 0
    student = axons.Segmenter.load(tmp_path)
    assert student.member_count == 1
    assert student.card.scores["against"] == "the teacher"
    np.testing.assert_array_less(0.7, compute_f1(student))


@pytest.mark.usefixtures("tiny_architecture")
@pytest.mark.full
def test_colour_model_of_binary_masks_leaves_unlearned_classes_empty(tmp_path):
    colour_scenes = [
        dataclasses.replace(scene, image=np.dstack([scene.image, scene.image // 2, scene.image.T]))
        for scene in TRAINING_SCENES[:2]
    ]
    paths = write_examples(tmp_path, convert_to_binary_masks(colour_scenes, foreground=255))
    assert run_with_options("train", "axons", **paths, out=tmp_path / "model", **TWO_STEPS) == 0
    assert axons.Segmenter.load(tmp_path / "model").channel_count == 3
    tifffile.imwrite(paths["images"] / "grey.tif", TRAINING_SCENES[0].image)
    assert run_with_options("axons", paths["images"], model=tmp_path / "model", out=tmp_path / "out") == 0
    areas = pd.read_csv(tmp_path / "out/areas.csv")
    assert areas[["axon_px", "swelling_px", "fragment_px", "degeneration_index"]].count().tolist() == [3, 0, 0, 0]


@pytest.mark.usefixtures("tiny_architecture")
@pytest.mark.full
def test_store_gives_same_model_as_memory_and_finished_run_is_reused(tmp_path):
    settings = axons.TrainSettings(**TWO_STEPS)
    store_settings = dataclasses.replace(settings, store=str(tmp_path / "store"))
    in_memory = axons.train(TRAINING_SCENES, tmp_path / "memory", settings)
    stored = axons.train(TRAINING_SCENES, tmp_path / "stored", store_settings)
    assert len(list(tmp_path.glob("store/*/images/*"))) == len(TRAINING_SCENES)
    reused = axons.train(TRAINING_SCENES, tmp_path / "memory", store_settings)
    for other in (stored, reused):
        np.testing.assert_array_equal(flatten_members(other.weights), flatten_members(in_memory.weights))
    with pytest.raises(InputError, match="another run, with other images"):
        axons.train(TRAINING_SCENES[1:], tmp_path / "memory", settings)


@pytest.mark.usefixtures("tiny_architecture")
@pytest.mark.full
def test_cross_validation_converts_set_larger_than_memory_once(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MAX_MEMORY_BYTES", 0)
    monkeypatch.delattr(training, "build_memory_set")
    converted_names = []
    convert_example = ExampleConverter.convert_example

    def record_conversion(converter, example):
        converted_names.append(example.name)
        return convert_example(converter, example)

    monkeypatch.setattr(ExampleConverter, "convert_example", record_conversion)
    model = axons.train(TRAINING_SCENES, tmp_path, axons.TrainSettings(folds=2, **TWO_STEPS))
    assert converted_names == [scene.name for scene in TRAINING_SCENES]
    assert "on 8 images in 2-fold cross-validation" in model.summary()[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["card.json", "curves.csv", "report.html", "weights"]


def test_command_names_every_invalid_label_file_before_training(tmp_path, capsys):
    truncated = [dataclasses.replace(scene, labels=scene.labels[:-1]) for scene in TRAINING_SCENES[2:4]]
    paths = write_examples(tmp_path, TRAINING_SCENES[:2] + truncated)
    assert run_with_options("train", "axons", **paths, out=tmp_path / "model") == 1
    for scene, line in zip(truncated, capsys.readouterr().err.splitlines(), strict=True):
        assert f"{scene.name}_mask.png: its shape is (95, 96)" in line
    assert not (tmp_path / "model").exists()


def test_train_rejects_directory_with_other_files(tmp_path):
    (tmp_path / "training").mkdir()
    with pytest.raises(InputError, match="holds other files"):
        axons.train(TRAINING_SCENES, tmp_path, axons.TrainSettings(**TWO_STEPS))


def test_summary_names_diverged_members_and_untrained_member_is_unused(model):
    members = [
        {"status": "diverged", "epochs": 1, "best_epoch": None},
        {"status": "diverged", "epochs": 3, "best_epoch": 2},
    ]
    diverged = model.update_card(members=members)
    assert diverged.member_count == 1
    assert diverged.summary()[1:] == [
        "The loss of member 0 turned NaN in epoch 1. It is not used.",
        "The loss of member 1 turned NaN in epoch 3. It keeps its weights from epoch 2.",
    ]


@pytest.mark.parametrize(
    ("corrupt_checkpoint", "message"),
    [
        (lambda path: (path / "card.json").unlink(), "no card.json"),
        (lambda path: (path / "card.json").write_text("{"), "damaged"),
        (lambda path: (path / "card.json").write_text('{"format_version": 2}'), "newer cytojax"),
        (lambda path: shutil.rmtree(next(path.glob("weights/arrays/ocdbt*"))), "weights cannot be read"),
    ],
)
def test_load_rejects_corrupt_checkpoint(model_directory, tmp_path, corrupt_checkpoint, message):
    corrupt_checkpoint(shutil.copytree(model_directory, tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        axons.Segmenter.load(tmp_path / "model")


@pytest.mark.full
def test_training_is_unchanged_by_splitting_batches_over_devices(tmp_path, monkeypatch):
    """Training amplifies rounding differences chaotically, so only the first steps bound the worst pixel."""

    def compute_differences(step_count):
        settings = axons.TrainSettings(members=2, epochs=1, steps_per_epoch=step_count, crop_px=64, batch_size=4)
        models = []
        for devices in (jax.local_devices()[:1], jax.local_devices()):
            monkeypatch.setattr(jax, "devices", lambda *_, devices=devices: devices)
            models.append(axons.train(TRAINING_SCENES, tmp_path / f"{step_count}_{len(devices)}", settings))
        weights = [flatten_members(model.weights) for model in models]
        probabilities = [model.predict(TEST_SCENES[0].image).probabilities for model in models]
        return np.median(np.abs(np.subtract(*weights))), np.abs(np.subtract(*probabilities)).max()

    assert len(jax.local_devices()) == 8
    median_weight_differences, max_probability_differences = np.transpose([compute_differences(n) for n in (1, 2, 5)])
    np.testing.assert_array_less(median_weight_differences, 1e-5)
    np.testing.assert_array_less(max_probability_differences[:2], [1e-5, 5e-3])


@pytest.mark.full
def test_command_gives_same_model_on_two_hosts_with_store(tmp_path):
    paths = write_examples(tmp_path, TRAINING_SCENES)
    command = ["-m", "cytojax", "train", "axons", "--images", paths["images"], "--labels", paths["labels"]]
    command += ["--crop-px", 32, "--epochs", 1, "--steps-per-epoch", 5, "--members", 2]
    run_python(*command, "--out", tmp_path / "one")
    run_script_on_hosts(*command, "--out", tmp_path / "two", "--store", tmp_path / "store")
    one_host, two_hosts = (flatten_members(axons.Segmenter.load(tmp_path / name).weights) for name in ("one", "two"))
    np.testing.assert_allclose(two_hosts, one_host, atol=1e-5)
