"""What a run records about itself: `run.json`, and the parts of the report that all assays share."""

import dataclasses
import json
import os
import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from cytojax.assays.common.protocol import Assay, StudyResults
from cytojax.io.options import CALIBRATION_NAMES, ReadOptions
from cytojax.report.page import Page, Section
from cytojax.runtime.devices import describe_devices
from cytojax.workflows.samples import FileSample

FORMAT_VERSION = 1
_RECORDED_PACKAGES = ("cytojax", "jax", "jaxlib", "numpy", "scipy", "scikit-learn", "pandas", "tifffile")
_MAX_REPORTED_FAILURES = 10


def format_manifest(
    assay: Assay[Any, Any],
    options: ReadOptions,
    samples: Sequence[FileSample],
    label_paths: Mapping[int, str],
    results: StudyResults,
    failures: list[str],
) -> str:
    """Return the text of `run.json`, which has everything needed to repeat the run.

    Args:
        assay: The assay, with its settings.
        options: How the files were read.
        samples: The samples that were measured.
        label_paths: The relative path of each label image, by sample index.
        results: The study's results.
        failures: One line for each input that was not measured.
    """
    inputs = [
        sample.to_row()
        | {
            "shape_tzyx": sample.shape,
            "calibration_source": sample.calibration_source,
            "labels": label_paths.get(index),
        }
        for index, sample in enumerate(samples)
    ]
    manifest = {
        "format_version": FORMAT_VERSION,
        "assay": assay.name,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES},
        "device": describe_devices(),
        "model": results.chosen.get("model"),
        "settings": dataclasses.asdict(assay.settings),
        "reading": dataclasses.asdict(options),
        "chosen": results.chosen,
        "notes": results.notes,
        "failures": failures,
        "inputs": inputs,
    }
    return json.dumps(manifest, indent=2, allow_nan=False) + "\n"


def add_run_details(page: Page, samples: Sequence[FileSample], notes: list[str], failures: list[str]) -> Page:
    """Return `page` with the first `failures` and the `notes` at its top, and a table of the `samples` at its end."""
    failure_notes = [f"Not measured: {failure}" for failure in failures[:_MAX_REPORTED_FAILURES]]
    if len(failures) > _MAX_REPORTED_FAILURES:
        failure_notes.append(f"{len(failures) - _MAX_REPORTED_FAILURES} more were not measured; run.json lists them.")
    return dataclasses.replace(
        page,
        notes=[*failure_notes, *notes],
        sections=[*page.sections, _build_samples_section(samples)],
        path_prefix=f"{_find_common_directory([sample.input.path for sample in samples])}{os.sep}",
    )


def _build_samples_section(samples: Sequence[FileSample]) -> Section:
    """Tabulate how each of `samples` was read, and where its calibration came from."""
    rows = []
    for sample in samples:
        columns = sample.to_row()
        row = {name: columns.get(name) for name in ("file", "scene", "condition", "subject", "batch")}
        row["t × z × y × x"] = " × ".join(map(str, sample.shape))
        row |= dict.fromkeys(CALIBRATION_NAMES, "unknown")
        row |= {name: f"{columns[name]:.5g} ({source})" for name, source in sample.calibration_source.items()}
        row["frame times"] = "uneven, and used as they are" if sample.frame_times_s else None
        rows.append(row)
    return Section("Samples", table=pd.DataFrame(rows).dropna(axis=1, how="all"), collapsed=True)


def _find_common_directory(paths: list[Path]) -> Path:
    return next((parent for parent in paths[0].parents if all(path.is_relative_to(parent) for path in paths)), Path())
