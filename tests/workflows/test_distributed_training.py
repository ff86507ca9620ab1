"""Every network trains an ensemble on two hosts through the command, and gets the members that one host does."""

import numpy as np
import pandas as pd
import pytest
import tifffile

from cytojax.assays import apoptosis, axons, heart

from helpers import run_python, run_script_on_hosts
from toys import flatten_members


def write_image_pairs(directory, pairs):
    """Write each `(image, labels)` of `pairs` under `directory`, and return the options that name them."""
    for kind, arrays in zip(("images", "labels"), zip(*pairs, strict=True), strict=True):
        (directory / kind).mkdir()
        for index, array in enumerate(arrays):
            tifffile.imwrite(directory / kind / f"{index}.tif", array)
    return ["--images", directory / "images", "--labels", directory / "labels"]


def write_axon_dataset(directory):
    fields = [axons.simulate(axons.Specimen(shape=(1, 64, 64), spacing_px=20), seed=seed) for seed in range(3)]
    options = write_image_pairs(directory, [(field.movie[0], field.labels[0]) for field in fields])
    return [*options, "--crop-px", 32, "--batch-size", 2]


def write_pattern_dataset(directory):
    rows = []
    for seed, pattern in enumerate(["granular", "swelling"] * 2):
        odds = tuple(float(name == pattern) for name in axons.PATTERNS)
        specimen = axons.Specimen(shape=(13, 64, 64), spacing_px=40, degenerating=1, patterns=odds, drift_px=0)
        labels = axons.simulate(specimen, seed=seed).labels
        tifffile.imwrite(directory / f"{seed}.tif", labels, photometric="minisblack")
        rows.append({"file": f"{seed}.tif", "pattern": pattern})
    pd.DataFrame(rows).to_csv(directory / "clips.csv", index=False)
    return ["--clips", directory / "clips.csv", "--folds", 0, "--batch-size", 32]


def write_apoptosis_dataset(directory):
    deaths = {}
    for seed in range(2):
        simulation = apoptosis.simulate(apoptosis.Specimen(shape=(14, 128, 128), dying=0.5), seed=seed)
        tifffile.imwrite(directory / f"{seed}.tif", simulation.movie, photometric="minisblack")
        deaths[f"{seed}.tif"] = simulation.deaths
    pd.concat(deaths, names=["file"]).reset_index(0).to_csv(directory / "deaths.csv", index=False)
    return ["--images", directory, "--labels", directory / "deaths.csv", "--rounds", 2, "--batch-size", 8]


def write_heart_dataset(directory):
    simulation = heart.simulate(heart.Specimen(shape=(12, 6, 96, 96)))
    pairs = [(simulation.recording[t, 3], simulation.labels[t, 3]) for t in (0, 4, 8)]
    return [*write_image_pairs(directory, pairs), "--batch-size", 1]


@pytest.mark.full
@pytest.mark.parametrize(
    ("model_type", "write_dataset"),
    [
        pytest.param(axons.Segmenter, write_axon_dataset, id="axons"),
        pytest.param(axons.PatternClassifier, write_pattern_dataset, id="patterns"),
        pytest.param(apoptosis.Detector, write_apoptosis_dataset, id="apoptosis"),
        pytest.param(heart.Segmenter, write_heart_dataset, id="heart"),
    ],
)
def test_two_hosts_train_the_ensemble_of_one(model_type, write_dataset, tmp_path):
    (tmp_path / "data").mkdir()
    command = ["-m", "cytojax", "train", model_type.task, *write_dataset(tmp_path / "data")]
    command += ["--members", 2, "--epochs", 2, "--steps-per-epoch", 8]
    run_python(*command, "--out", tmp_path / "one")
    run_script_on_hosts(*command, "--out", tmp_path / "two")

    expected, distributed = (model_type.load(tmp_path / name) for name in ("one", "two"))
    weights = flatten_members(distributed.weights)
    np.testing.assert_allclose(weights, flatten_members(expected.weights), atol=1e-5)
    assert distributed.member_count == 2
    assert np.abs(weights[0] - weights[1]).mean() > 0.01
    assert distributed.card.thresholds == pytest.approx(expected.card.thresholds, abs=0.002)
    assert sorted(path.name for path in (tmp_path / "two").iterdir()) == sorted(
        path.name for path in (tmp_path / "one").iterdir()
    )
