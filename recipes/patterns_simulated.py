"""Train the shipped pattern network, `patterns_simulated`, on simulated movies segmented by `axons_simulated`.

Command:   python recipes/patterns_simulated.py --out results/patterns_simulated
Hardware:  any; the time below is for one CPU core
Run time:  16 min, or 1 min with --quick
Expected:  on simulated movies from held-out seeds, F1 over 0.85 where a field has one pattern, and about 0.75 where
           it has several.

The checkpoint is <out>/checkpoint, and <out>/training has the learning curves and a report.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from cytojax import runtime
from cytojax.assays import axons

DESCRIPTION = (
    "The pattern network was trained on simulated movies only, and has not been validated against real labels. "
    "To fine-tune it on your labels, run: cytojax train patterns --model patterns_simulated"
)
FIRST_TEST_SEED = 2_000_000
# A window often contains axons of several patterns, each of which then has a probability below 0.5.
PATTERN_THRESHOLD = 0.35


def simulate_movie(seed):
    """Return a movie with negligible drift, and its `(y, x, 4)` pattern mask.

    A third of the movies have fewer frames than the network's 25. Those with an odd `seed` show only one pattern.
    """
    rng = np.random.default_rng(seed)
    frame_count = int(rng.choice([5, 7, 10, 13, 18])) if seed % 3 == 0 else 25
    specimen = axons.Specimen.random(
        seed, shape=(frame_count, 128, 128), drift_px=0.7, turn_degrees=0, degenerating=min(1, rng.uniform(0.3, 2))
    )
    if seed % 2 == 1:
        pattern_index = rng.choice(4, p=[0.15, 0.35, 0.25, 0.25])
        specimen = replace(specimen, patterns=tuple(np.eye(4)[pattern_index]))
    simulation = axons.simulate(specimen, seed=seed)
    return simulation.movie, simulation.patterns


def build_clips(seeds, segmenter):
    """Return a clip for each of `seeds`, with the labels that `segmenter` predicts and the true patterns."""
    # A forked worker can deadlock once JAX has started its threads.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        simulations = list(pool.map(simulate_movie, seeds, chunksize=4))
    return [
        axons.Clip(labels=np.stack([segmenter.segment(frame) for frame in movie]), patterns=patterns)
        for movie, patterns in simulations
    ]


def score_model(model, clips):
    """Return the F1 of `model` by pattern, over the pixels that are detected as degenerated and have a true pattern."""
    predicted = []
    expected = []
    for clip in clips:
        pattern_map = model.classify(clip.labels)
        is_scored = pattern_map.degenerated & clip.patterns.any(axis=2)
        predicted.append(pattern_map.patterns[is_scored])
        expected.append(clip.patterns[is_scored])
    scores = axons.score_patterns(np.concatenate(predicted), np.concatenate(expected))
    return scores.set_index("pattern")["f1"].dropna().round(4).to_dict()


def main(out: Path = Path("results/patterns_simulated"), quick: bool = False, segmenter: str = "axons_simulated"):
    """Train, score and export the shipped pattern network.

    Args:
        out: The output directory.
        quick: Train briefly on a few movies.
        segmenter: The segmentation model, as a shipped name or a directory.
    """
    runtime.enable_compilation_cache()
    # Few clips are eroded, because the simulated axons already have every width and erosion erases the thin ones.
    settings = axons.PatternSettings(epochs=30, steps_per_epoch=400, folds=0, eroded_share=0.1, validation_share=0.05)
    if quick:
        settings = replace(settings, epochs=1, steps_per_epoch=200)
    training_seeds = range(48 if quick else 1600)
    test_seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + (16 if quick else 200))
    segmentation_model = axons.Segmenter.load(segmenter)

    model = axons.train_patterns(build_clips(training_seeds, segmentation_model), out / "training", settings)
    model = axons.PatternClassifier(replace(model.card, thresholds={"pattern": PATTERN_THRESHOLD}), model.weights)

    test_clips = build_clips(test_seeds, segmentation_model)
    scores = {"one_pattern": score_model(model, test_clips[1::2]), "mixed": score_model(model, test_clips[::2])}
    print(scores)
    runtime.export_model(model.card, model.weights, out / "checkpoint", DESCRIPTION, {"unseen_simulated_f1": scores})


if __name__ == "__main__":
    tyro.cli(main)
