"""Train a shipped apoptosis network, `in_vitro_simulated` or `in_vivo_simulated`, on simulated movies only.

Command:   python recipes/apoptosis_simulated.py --preset in_vitro --out results/in_vitro_simulated
Hardware:  any with 8 GB of memory; the times below are for one CPU core
Run time:  40 min in vitro and 30 in vivo, or 1 min with --quick
Expected:  on 40 simulated movies from held-out seeds, recall over 92% and under 3% of events false.

The checkpoint is <out>/checkpoint, and <out>/training has the learning curves and a report.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro

from cytojax import runtime
from cytojax.assays import apoptosis

DESCRIPTION = (
    "This network was trained on simulated movies only, and has not been validated on real deaths. Review the gallery. "
    "To fine-tune it, annotate the deaths in a few movies and run: cytojax train apoptosis --model {preset}_simulated"
)
FIRST_TEST_SEED = 1_000_000


def simulate_example(seed, kind):
    """Return a small labelled movie of `kind` cells, with many deaths and divisions."""
    rng = np.random.default_rng(seed)
    # Small cells are favoured, because large ones look the same after resizing and take longer to render.
    max_size_factor = 3.4 if kind == "nuclei" else 2.2
    cell_px = 12 * max_size_factor ** (rng.random() ** 1.3)
    overrides = {
        "dying": rng.uniform(0.08, 0.4),
        "dividing": rng.uniform(0.1, 0.4),
        "pace": 2 ** rng.uniform(-0.5, 0.5),
    }
    if kind == "leukocytes":
        overrides["confluence"] = rng.uniform(0.1, 0.4)
    side_px = round(9 * cell_px)
    specimen = apoptosis.Specimen.random(seed, kind=kind, cell_px=cell_px, shape=(18, side_px, side_px), **overrides)
    simulation = apoptosis.simulate(specimen, seed=seed)

    # One z-stack in ten stays 3-D, for augmentation by 3-D rotation. The others are projected to save memory.
    movie = simulation.movie
    if movie.ndim == 4 and seed % 10 != 0:
        movie = movie.max(axis=1)
    return apoptosis.Example(movie=movie, deaths=simulation.deaths, z_step_px=0.4 * cell_px)


def score_model(model, kind, movie_count):
    """Return the pooled event scores of `model` on `movie_count` test movies of `kind` cells."""
    rows = []
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + movie_count):
        cell_px = apoptosis.Specimen.random(seed, kind=kind).cell_px
        side_px = round(16 * cell_px)
        specimen = apoptosis.Specimen.random(seed, kind=kind, shape=(24, side_px, side_px))
        simulation = apoptosis.simulate(specimen, seed=seed)
        _, tracks = apoptosis.detect(simulation.movie, model=model)
        rows.append(apoptosis.score_events(tracks, simulation.deaths, cell_px=cell_px, plane=(side_px, side_px)))
    return apoptosis.pool_scores(pd.DataFrame(rows))


def main(
    preset: Literal["in_vitro", "in_vivo"] = "in_vitro", out: Path = Path("results/apoptosis"), quick: bool = False
):
    """Train, score and export a shipped apoptosis network.

    Args:
        preset: in_vitro trains on nuclei, and in_vivo on leukocytes.
        out: The output directory.
        quick: Train briefly on a few movies.
    """
    runtime.enable_compilation_cache()
    kind, movie_count, epochs = {"in_vitro": ("nuclei", 1600, 40), "in_vivo": ("leukocytes", 900, 16)}[preset]
    settings = apoptosis.TrainSettings(
        preset=preset, epochs=epochs, steps_per_epoch=500, learning_rate=3e-3, validation_share=0.04
    )
    if quick:
        movie_count = 10
        settings = replace(settings, epochs=2, steps_per_epoch=30)

    with ProcessPoolExecutor() as pool:
        examples = list(pool.map(partial(simulate_example, kind=kind), range(movie_count), chunksize=4))
    model = apoptosis.train(examples, out / "training", settings)

    scores = score_model(model, kind, movie_count=1 if quick else 40)
    print(scores)
    test_scores = {"unseen_simulated": json.loads(scores.to_json())}
    runtime.export_model(model.card, model.weights, out / "checkpoint", DESCRIPTION.format(preset=preset), test_scores)


if __name__ == "__main__":
    tyro.cli(main)
