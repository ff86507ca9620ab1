"""Compare the Conv-Transformer with three baseline networks, as in Table 1 of Pulfer et al. (2024).

Command:   python recipes/apoptosis_networks.py --out results/apoptosis_networks
Hardware:  any; the time below is for one CPU core. --size paper needs an accelerator.
Run time:  10 min, or 2 min with --quick
Expected:  an AUC of about 0.91 for the CNN, and 0.99 for each of the other three.

The movies are simulated, so the scores do not reproduce the paper's. All four networks are trained on the same
sequences, and are scored on the same validation split, which is 12% of the movies.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd
import tyro

from cytojax import runtime
from cytojax.assays import apoptosis

ARCHITECTURES = ("cnn", "cnn3d", "conv_lstm", "transformer")


def simulate_example(seed):
    """Return a small labelled movie in which 30% of the cells die and 30% divide."""
    specimen = apoptosis.Specimen.random(seed, cell_px=20, shape=(16, 160, 160), dying=0.3, dividing=0.3)
    simulation = apoptosis.simulate(specimen, seed=seed)
    return apoptosis.Example(movie=simulation.movie, deaths=simulation.deaths)


def compare_architectures(examples, settings, output_directory):
    """Train each architecture with `settings`, and return a row of its scores on the validation crops."""
    scores = {}
    for name in ARCHITECTURES:
        model = apoptosis.train(examples, output_directory / name, replace(settings, architecture=name))
        scores[name] = model.card.scores["crops"]
    return pd.DataFrame(scores).T.drop(columns="confusion").astype(float).rename_axis("network")


def main(
    out: Path = Path("results/apoptosis_networks"), quick: bool = False, size: Literal["compact", "paper"] = "compact"
):
    """Compare four architectures for detecting cell death.

    Args:
        out: The output directory, for table.csv and the four models.
        quick: Train briefly on a few movies.
        size: The size of the networks.
    """
    runtime.enable_compilation_cache()
    settings = apoptosis.TrainSettings(size=size, rounds=1, epochs=4, steps_per_epoch=250)
    if quick:
        settings = replace(settings, epochs=1, steps_per_epoch=200, batch_size=16)

    examples = [simulate_example(seed) for seed in range(16 if quick else 150)]
    table = compare_architectures(examples, settings, out)
    table.to_csv(out / "table.csv")
    print(table.round(3).to_string())


if __name__ == "__main__":
    tyro.cli(main)
