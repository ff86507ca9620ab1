"""Run the doxorubicin study of Pulfer et al. (2024) on simulated 24-hour movies of monolayers.

Command:   python recipes/toxicity.py --out results/toxicity
Hardware:  any; the time below is for one CPU core
Run time:  6 min
Expected:  an EC50 at the last frame within 15% of the simulated 2.5 µM.

The paper's four doses do not include the plateau, which leaves the EC50 poorly constrained, so this study has seven.
"""

from pathlib import Path

import pandas as pd
import tifffile
import tyro

from cytojax import runtime, workflows
from cytojax.assays import apoptosis

DOSES_UM = (0, 0.625, 1.25, 2.5, 5, 10, 20)
EC50_UM = 2.5
HILL_SLOPE = 2


def compute_death_fraction(dose_um):
    """Return the fraction of cells that die at `dose_um`, from a Hill curve that rises from 0.03 to 0.63."""
    return 0.03 + 0.6 * dose_um**HILL_SLOPE / (dose_um**HILL_SLOPE + EC50_UM**HILL_SLOPE)


def write_study(directory, shape, wells_per_dose, seed):
    """Write a movie of `shape` for each well, and the sample sheet, to `directory`. Return the sheet's path."""
    (directory / "movies").mkdir(parents=True, exist_ok=True)
    well_doses_um = [dose_um for dose_um in DOSES_UM for _ in range(wells_per_dose)]
    rows = []
    for index, dose_um in enumerate(well_doses_um):
        dying = compute_death_fraction(dose_um)
        specimen = apoptosis.Specimen(shape=shape, cell_px=14, confluence=0.8, dying=dying, dividing=0.05)
        movie = apoptosis.simulate(specimen, seed=1000 * seed + index + 1).movie
        file_name = f"movies/{index:02}.ome.tif"
        tifffile.imwrite(directory / file_name, movie, metadata={"axes": "TYX"})
        rows.append({"file": file_name, "dose": f"{dose_um} µM", "frame_interval_s": 300})
    sheet_path = directory / "samples.csv"
    pd.DataFrame(rows).to_csv(sheet_path, index=False)
    return sheet_path


def main(out: Path = Path("results/toxicity"), quick: bool = False, seed: int = 0):
    """Simulate and analyse a dose-response study of cell death.

    Args:
        out: The output directory, for the movies and the results.
        quick: Use fewer wells and two-hour movies.
        seed: Seeds the simulation.
    """
    runtime.enable_compilation_cache()
    shape = (25, 320, 320) if quick else (289, 384, 384)
    sheet_path = write_study(out, shape, wells_per_dose=2 if quick else 3, seed=seed)
    settings = apoptosis.Settings(at_h=(1 if quick else 5,))
    run = workflows.run_apoptosis([sheet_path], out / "results", settings)
    print(*run.answer, f"Open {run.report}", sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
