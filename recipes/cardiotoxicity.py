"""Run the doxorubicin and isoproterenol study of Akerberg et al. (2019) on simulated embryos.

Command:   python recipes/cardiotoxicity.py --out results/cardiotoxicity
Hardware:  any; the time below is for one CPU core
Run time:  2 min, or 30 s with --quick
Expected:  doxorubicin lowers the ejection fraction and the rate, and isoproterenol raises them, each with p < 0.05.

The effects are simulated in the directions that the paper reports, so the figures do not reproduce the paper's.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import tifffile
import tyro

from cytojax import runtime, workflows
from cytojax.assays import heart


def build_conditions(shape):
    """Return the specimen of each treatment, for recordings of the `(t, z, y, x)` `shape`."""
    healthy = heart.Specimen(shape=shape)
    return {
        "vehicle": healthy,
        "doxorubicin": replace(healthy, rate_bpm=118, ejection=(0.48, 0.42), yolk=0.45),
        "isoproterenol": replace(healthy, rate_bpm=160, ejection=(0.68, 0.64)),
    }


def write_study(study, directory):
    """Write the recordings of `study` and their sample sheet to `directory`, and return the sheet's path."""
    (directory / "recordings").mkdir(parents=True, exist_ok=True)
    rows = []
    for index, (row, simulation) in enumerate(study):
        file_name = f"recordings/{index:02}.ome.tif"
        tifffile.imwrite(directory / file_name, simulation.recording, metadata={"axes": "TZYX"})
        rows.append({"file": file_name} | row)
    sheet_path = directory / "samples.csv"
    pd.DataFrame(rows).to_csv(sheet_path, index=False)
    return sheet_path


def main(out: Path = Path("results/cardiotoxicity"), quick: bool = False, seed: int = 0):
    """Simulate and analyse a cardiotoxicity study.

    Args:
        out: The output directory, for the recordings and the results.
        quick: Use fewer and smaller recordings.
        seed: Seeds the simulation.
    """
    runtime.enable_compilation_cache()
    conditions = build_conditions(shape=(20, 10, 128, 128) if quick else (30, 24, 160, 160))
    study = heart.simulate_study(conditions, subjects=2 if quick else 6, seed=seed)
    sheet_path = write_study(study, out)
    run = workflows.run_heart([sheet_path], out / "results", heart.Settings(control="vehicle"))
    print(*run.answer, f"Open {run.report}", sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
