"""Train the shipped heart network, `heart_simulated`, on simulated hearts only.

Command:   python recipes/heart_simulated.py --out results/heart_simulated
Hardware:  any with 8 GB of memory; the time below is for one CPU core
Run time:  55 min, or 3 min with --quick
Expected:  on single frames of 60 simulated hearts from held-out seeds, Dice of about 0.93 for the atrium and 0.94 for
           the ventricle.

The checkpoint is <out>/checkpoint. <out>/training and <out>/fine_tuning each have learning curves and a report.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from cytojax import runtime
from cytojax.assays import heart

DESCRIPTION = (
    "This network was trained on simulated hearts only. Review the overlays. If they are inaccurate, label a few dozen "
    "frames and run: cytojax train heart --model heart_simulated"
)
FIRST_FINE_TUNING_SEED = 2000
FIRST_TEST_SEED = 1_000_000


def simulate_example(seed, **overrides):
    """Return one labelled frame of each of 14 planes, at independent phases. `overrides` sets `Specimen` fields."""
    specimen = heart.Specimen.random(seed, shape=(1, 14, 160, 160), **overrides)
    simulation = heart.simulate(specimen, seed=seed, volumes=False)
    labels = {(0, z): plane_labels for z, plane_labels in enumerate(simulation.labels[0])}
    return heart.Example(recording=simulation.recording, labels=labels)


def simulate_sharp_example(seed):
    """Return an example with little blur and little texture."""
    rng = np.random.default_rng(seed)
    return simulate_example(
        seed, blur=rng.uniform(0.4, 1), depth_blur=0.4 * rng.random() ** 2, texture=0.3 * rng.random() ** 3
    )


def train_base_model(output_directory, quick):
    """Train from random weights on hearts from the simulator's default distribution."""
    settings = heart.TrainSettings(epochs=24, steps_per_epoch=500, patience=24, validation_share=0.025)
    if quick:
        settings = replace(settings, epochs=1, steps_per_epoch=400)
    examples = [simulate_example(seed) for seed in range(24 if quick else 1400)]
    heart.train(examples, output_directory, settings)


def fine_tune_model(parent_directory, output_directory, quick):
    """Fine-tune the model in `parent_directory` on hearts of which half are sharp.

    A network that is trained on blurred walls predicts a lumen wider than it appears, which is wrong for sharp walls.
    """
    settings = heart.TrainSettings(model=str(parent_directory), epochs=4, steps_per_epoch=1000, validation_share=0.08)
    if quick:
        settings = replace(settings, epochs=1, steps_per_epoch=20)
    seeds = range(FIRST_FINE_TUNING_SEED, FIRST_FINE_TUNING_SEED + (6 if quick else 700))
    examples = [simulate_sharp_example(seed) if seed % 2 else simulate_example(seed) for seed in seeds]
    return heart.train(examples, output_directory, settings)


def score_model(model, heart_count):
    """Return the Dice of `model` on the frames of `heart_count` test hearts, by class."""
    predicted = []
    expected = []
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + heart_count):
        example = simulate_example(seed)
        predicted.extend(model.segment(example.recording, list(example.labels)))
        expected.extend(example.labels.values())
    scores = heart.score_labels(predicted, expected)
    print(scores)
    return scores.set_index("class")["f1"].dropna().round(4).to_dict()


def main(out: Path = Path("results/heart_simulated"), quick: bool = False):
    """Train, fine-tune, score and export the shipped heart network.

    Args:
        out: The output directory.
        quick: Train briefly on a few hearts.
    """
    runtime.enable_compilation_cache()
    train_base_model(out / "training", quick)
    model = fine_tune_model(out / "training", out / "fine_tuning", quick)
    test_scores = {"unseen_simulated_dice": score_model(model, heart_count=2 if quick else 60)}
    runtime.export_model(model.card, model.weights, out / "checkpoint", DESCRIPTION, test_scores)


if __name__ == "__main__":
    tyro.cli(main)
