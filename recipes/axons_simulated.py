"""Train the shipped segmentation network, `axons_simulated`, on simulated fields only.

Command:   python recipes/axons_simulated.py --out results/axons_simulated
Hardware:  any; the time below is for one CPU core
Run time:  30 min, or 1 min with --quick
Expected:  on 200 simulated fields from held-out seeds, F1 of about 0.87 for axon, 0.74 for swelling and 0.79 for
           fragment.

The checkpoint is <out>/checkpoint, and <out>/training has the learning curves and a report.
"""

import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from cytojax import runtime
from cytojax.assays import axons

DESCRIPTION = (
    "The segmentation network was trained on simulated fields only. It has been checked on real fluorescence and "
    "phase-contrast movies, but not against real labels of swellings or fragments. Review the overlays. If they are "
    "inaccurate, label a few images and run: cytojax train axons --model axons_simulated"
)
FIRST_TEST_SEED = 1_000_000
# At these pixel sizes axons are 2 to 6 pixels wide, as in training. Other images are resampled to the nearer limit.
PIXEL_SIZE_RANGE_UM = [0.2, 0.8]


def simulate_example(seed):
    """Return one labelled frame of a random culture at a random time. One field in 25 has no axon."""
    specimen = axons.Specimen.random(seed)
    if seed % 25 == 0:
        specimen = replace(specimen, spacing_px=math.inf)
    simulation = axons.simulate(specimen, seed=seed, times=[np.random.default_rng(seed).random()])
    return axons.Example(image=simulation.movie[0], labels=simulation.labels[0])


def score_model(model, examples):
    """Return the F1 of `model` on `examples`, by class."""
    predicted = [model.segment(example.image) for example in examples]
    scores = axons.score_labels(predicted, [example.labels for example in examples])
    print(scores)
    return scores.set_index("class")["f1"].dropna().round(4).to_dict()


def main(out: Path = Path("results/axons_simulated"), quick: bool = False):
    """Train, score and export the shipped axon segmentation network.

    Args:
        out: The output directory.
        quick: Train briefly on a few fields.
    """
    runtime.enable_compilation_cache()
    settings = axons.TrainSettings(epochs=48, steps_per_epoch=500, patience=48, validation_share=0.02)
    if quick:
        settings = replace(settings, epochs=1, steps_per_epoch=400, crop_px=64)
    training_seeds = range(24 if quick else 4000)
    test_seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + (8 if quick else 200))

    with ProcessPoolExecutor() as pool:
        training_examples = list(pool.map(simulate_example, training_seeds, chunksize=8))
        test_examples = list(pool.map(simulate_example, test_seeds, chunksize=8))
    model = axons.train(training_examples, out / "training", settings)

    test_scores = {"unseen_simulated_f1": score_model(model, test_examples)}
    card = replace(model.card, preprocessing=model.card.preprocessing | {"pixel_sizes_um": PIXEL_SIZE_RANGE_UM})
    runtime.export_model(card, model.weights, out / "checkpoint", DESCRIPTION, test_scores)


if __name__ == "__main__":
    tyro.cli(main)
