"""Run the texture paper's three experiments on simulated OCT volumes of equal mean brightness.

Command:   python recipes/oct_apoptosis.py --out results/oct_apoptosis
Hardware:  any; the time below is for one CPU core
Run time:  2 min
Expected:  accuracy near 100% at 24 h and in the first hour, and about 75% in the explants. The texture index rises
           through the first hour, and stays flat in the controls.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import tyro

from cytojax import runtime, workflows
from cytojax.assays import texture

# Four regions of interest in each explant volume.
EXPLANT_BOXES = pd.DataFrame(
    {"z": [4, 4, 34, 34], "x": [4, 34, 4, 34], "y": 34, "y_size": 24, "z_size": 26, "x_size": 26}
)


def compute_fragmentation(times_min):
    """Return the mitochondrial fragmentation, from 0 to 1, at `times_min` after staurosporine is added."""
    return 0.7 * (1 - np.exp(-times_min / 25))


def simulate_endpoint_study(subject_count):
    """Yield the volumes of treated and control cultures at 24 h, with three fields of each."""
    conditions = {"control": [0], "staurosporine": [1]}
    return texture.simulate_study(conditions, times_min=[24 * 60], subjects=subject_count, places=3)


def simulate_time_course(times_min, subject_count):
    """Yield the volumes of treated and control cultures at `times_min`."""
    conditions = {"control": np.zeros_like(times_min), "staurosporine": compute_fragmentation(times_min)}
    return texture.simulate_study(conditions, times_min=times_min, subjects=subject_count, seed=1)


def simulate_explants(times_min, subject_count):
    """Yield the volumes of retinal explants at `times_min` after axotomy, which has half the effect of the drug."""
    retina = texture.Specimen(coverslip=False, artefacts=False, tilt=0.03)
    conditions = {"axotomy": compute_fragmentation(times_min) / 2}
    return texture.simulate_study(conditions, times_min=times_min, subjects=subject_count, specimen=retina, seed=2)


def run_experiment(study, output_directory, control=None, boxes_path=None):
    """Write the volumes of `study` under `output_directory`, analyse them and print the mean texture index."""
    data_directory = output_directory / "data"
    data_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for index, (row, volume) in enumerate(study):
        file_name = f"{index}.tif"
        tifffile.imwrite(data_directory / file_name, volume)
        rows.append({"file": file_name} | row)
    sheet_path = data_directory / "samples.csv"
    pd.DataFrame(rows).to_csv(sheet_path, index=False)

    run = workflows.run_texture([sheet_path], output_directory, texture.Settings(control=control), boxes=boxes_path)
    mean_index = run.results.index.pivot_table(values="texture_index", index="actual", columns="time_h")
    print(*run.answer, mean_index.round(2), f"Open {run.report}\n", sep="\n")


def main(out: Path = Path("results/oct_apoptosis"), quick: bool = False):
    """Simulate and analyse three OCT studies of apoptosis.

    Args:
        out: The output directory, with a subdirectory for each experiment.
        quick: Use fewer subjects and two time points.
    """
    runtime.enable_compilation_cache()
    times_min = np.arange(0, 61, 60 if quick else 10)

    endpoint_study = simulate_endpoint_study(subject_count=4 if quick else 20)
    run_experiment(endpoint_study, out / "24_hours", control="control")

    time_course = simulate_time_course(times_min, subject_count=4 if quick else 14)
    run_experiment(time_course, out / "first_hour", control="control")

    explants = simulate_explants(times_min, subject_count=3 if quick else 13)
    EXPLANT_BOXES.to_csv(out / "boxes.csv", index=False)
    run_experiment(explants, out / "explants", boxes_path=out / "boxes.csv")


if __name__ == "__main__":
    tyro.cli(main)
