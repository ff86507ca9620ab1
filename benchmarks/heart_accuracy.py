"""Measure the shipped heart model's errors on held-out simulated hearts, and on an independent phantom.

Command: python benchmarks/heart_accuracy.py
"""

import sys
from pathlib import Path

import pandas as pd
import tyro

from cytojax import runtime
from cytojax.assays import heart

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import beating


def main(heart_count: int = 12, first_seed: int = 9_000_000):
    """Print each heart's errors, and their median and range.

    Args:
        heart_count: The number of hearts of each kind.
        first_seed: The first of their consecutive seeds. Training used none of the default ones.
    """
    runtime.enable_compilation_cache()
    errors = {}
    for seed in range(first_seed, first_seed + heart_count):
        specimen = heart.Specimen.random(seed, shape=(30, 30, 160, 160))
        errors["simulator", seed] = beating.measure_errors(heart.simulate(specimen, seed=seed), specimen.rate_bpm)
        phantom = beating.simulate_superellipsoids(seed, rate_bpm=specimen.rate_bpm)
        errors["superellipsoids", seed] = beating.measure_errors(phantom, specimen.rate_bpm)
    table = pd.DataFrame(errors).T.sort_index()
    print(table.round(3))
    print(table.groupby(level=0).agg(["median", "min", "max"]).round(3).T)


if __name__ == "__main__":
    tyro.cli(main)
