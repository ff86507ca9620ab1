"""Run the four-genotype study of Kumarasamy et al. (2008) on simulated nerve terminals.

Command:   python recipes/endolysosomes.py --out results/endolysosomes
Hardware:  any; the time below is for two CPU cores
Run time:  40 s, or 15 s with --quick
Expected:  each mutant differs from wild type, with fewer, wider spots in the bchs alleles and more contrast in EP+.

The effects are simulated in the directions that the paper reports, so the scores do not reproduce the paper's.
As in the paper, EP+ and its controls have a longer exposure, and form a separate batch.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import tifffile
import tyro

from cytojax import runtime, workflows
from cytojax.assays import spots


def build_batches(section_count, spot_count):
    """Return the specimen of each genotype, by batch. `spot_count` is that of a wild-type stack."""
    wild_type = spots.Specimen(shape=(section_count, 256, 512), spots=spot_count, tissue_share=0.3)
    long_exposure = replace(wild_type, brightness=500, background=83, glow=83)
    return {
        "short exposure": {
            "wild type": wild_type,
            "bchs1": replace(wild_type, spot_size_px=4.1, spots=round(0.8 * spot_count)),
            "bchs58": replace(wild_type, spot_size_px=3.9, spots=round(0.85 * spot_count)),
        },
        "long exposure": {
            "wild type": long_exposure,
            "EP+": replace(long_exposure, brightness=700, spots=round(0.9 * spot_count)),
        },
    }


def write_study(batches, directory, subject_count, seed):
    """Simulate `batches`, write the stacks and their sample sheet to `directory`, and return the sheet's path."""
    (directory / "images").mkdir(parents=True, exist_ok=True)
    sheets = []
    for batch_index, (batch, genotypes) in enumerate(batches.items()):
        stacks, sheet = spots.simulate_study(genotypes, subjects=subject_count, seed=2 * seed + batch_index)
        sheet = sheet.assign(batch=batch, subject=sheet["subject"] + f", {batch}", pixel_size_um=0.1, z_step_um=0.3)
        sheet.insert(0, "file", [f"images/{batch_index}_{index:02}.ome.tif" for index in sheet.index])
        for file_name, stack in zip(sheet["file"], stacks, strict=True):
            tifffile.imwrite(directory / file_name, stack, metadata={"axes": "ZYX"})
        sheets.append(sheet)
    sheet_path = directory / "samples.csv"
    pd.concat(sheets).to_csv(sheet_path, index=False)
    return sheet_path


def main(out: Path = Path("results/endolysosomes"), quick: bool = False, seed: int = 0):
    """Simulate and analyse a study of endolysosomes in four genotypes.

    Args:
        out: The output directory, for the images and the results.
        quick: Use fewer and smaller stacks, and skip the threshold sweep.
        seed: Seeds the simulation and the cross-validation.
    """
    runtime.enable_compilation_cache()
    batches = build_batches(section_count=2 if quick else 6, spot_count=160 if quick else 320)
    sheet_path = write_study(batches, out, subject_count=8 if quick else 20, seed=seed)
    settings = spots.Settings(control="wild type", sweep=not quick, seed=seed)
    run = workflows.run_spots([sheet_path], out / "results", settings)
    print(*run.answer, f"Open {run.report}", sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
