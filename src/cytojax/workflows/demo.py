"""Run every assay on a simulated experiment, through the same files and runner as a real one."""

from pathlib import Path

import pandas as pd

from cytojax import assays
from cytojax.assays.common.protocol import DemoStudy
from cytojax.io.outputs import OutputDirectory
from cytojax.io.stacks import write_stack
from cytojax.report.page import Page, Section
from cytojax.workflows.runner import run_assay

_INTRODUCTION = "These experiments are simulated. Their images and sample sheets, in data/, show what to bring."


def run_demo(out: str | Path, *, seed: int = 0) -> Path:
    """Simulate an experiment for each assay and analyse it, as `cytojax demo` does.

    Args:
        out: The directory for the simulated files, under `data`, and for each assay's results, under its name.
        seed: Seeds the simulations and the analyses.

    Returns:
        The path of `index.html`, which links to the reports.
    """
    output = OutputDirectory(Path(out), "demo")
    sections = []
    for name in assays.ASSAY_NAMES:
        study = assays.get_command_spec(name).load_assay_class().simulate_demo(seed)
        if study is None:
            continue
        run = run_assay(name, [_write_study(output, f"data/{name}", study)], output.path / name, study.settings)
        sections.append(Section(name.title(), " ".join(run.answer), links=[("Open the report", f"{name}/report.html")]))
    output.write_text("index.html", Page("cytojax demo", [_INTRODUCTION], sections).render_html())
    return output.path / "index.html"


def _write_study(output: OutputDirectory, subdirectory: str, study: DemoStudy) -> Path:
    """Write the images and the sample sheet of `study` to `subdirectory` of `output`, and return the sheet's path."""
    rows = []
    for row, pixels in study.samples:
        stem = row["subject"] if row["condition"] in row["subject"] else f"{row['condition']} {row['subject']}"
        if "time_min" in row:
            stem += f" {row['time_min']} min"
        file_name = f"{stem.replace(' ', '_')}.ome.tif"
        planes = pixels.reshape(-1, *pixels.shape[2:])
        write_stack(output.claim_path(f"{subdirectory}/{file_name}"), planes, pixels.shape, study.calibration)
        rows.append({"file": file_name} | row)
    output.write_table(f"{subdirectory}/samples.csv", pd.DataFrame(rows))
    return output.path / subdirectory / "samples.csv"
