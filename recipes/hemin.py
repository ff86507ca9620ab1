"""Run the hemin dose study of Palumbo et al. (2021) on simulated 24-hour phase-contrast movies.

Command:   python recipes/hemin.py --out results/hemin
Hardware:  any; the time below is for one CPU core
Run time:  3 min
Expected:  at higher doses more axons degenerate, and earlier. Swellings appear before fragments.

The effects are simulated in the directions that the paper reports, so the figures do not reproduce the paper's.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import tifffile
import tyro

from cytojax import runtime, workflows
from cytojax.assays import axons

# The fraction of axons that degenerate, and the mean time at which they do, as a fraction of the movie's duration.
EFFECT_BY_DOSE = {
    "0 µM": {"degenerating": 0.03, "break_time": 0.85},
    "50 µM": {"degenerating": 0.4, "break_time": 0.8},
    "100 µM": {"degenerating": 0.7, "break_time": 0.68},
    "200 µM": {"degenerating": 0.97, "break_time": 0.52},
}
START_H = 1.5
END_H = 24


def build_conditions(shape):
    """Return the specimen of each dose, for movies of the `(t, y, x)` `shape`."""
    culture = axons.Specimen(shape=shape, spacing_px=18, patterns=(3, 1, 4, 2))
    return {dose: replace(culture, **effect) for dose, effect in EFFECT_BY_DOSE.items()}


def write_study(study, directory):
    """Write the movies of `study` and their sample sheet to `directory`, and return the sheet's path."""
    (directory / "movies").mkdir(parents=True, exist_ok=True)
    rows = []
    for index, (row, movie) in enumerate(study):
        file_name = f"movies/{index:02}.ome.tif"
        tifffile.imwrite(directory / file_name, movie, metadata={"axes": "TYX"})
        timing = {"time": f"{START_H} h", "frame_interval_s": (END_H - START_H) * 3600 / (len(movie) - 1)}
        rows.append({"file": file_name, **row, "dose": row["condition"], **timing})
    sheet_path = directory / "samples.csv"
    pd.DataFrame(rows).to_csv(sheet_path, index=False)
    return sheet_path


def main(out: Path = Path("results/hemin"), quick: bool = False, seed: int = 0):
    """Simulate and analyse a dose study of axon degeneration.

    Args:
        out: The output directory, for the movies and the results.
        quick: Use smaller movies with fewer frames.
        seed: Seeds the simulation.
    """
    runtime.enable_compilation_cache()
    conditions = build_conditions(shape=(13, 192, 256) if quick else (46, 384, 512))
    study = axons.simulate_study(conditions, subjects=6, seed=seed)
    sheet_path = write_study(study, out)
    run = workflows.run_axons([sheet_path], out / "results")
    print(*run.answer, f"Open {run.report}", sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
