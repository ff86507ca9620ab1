"""The subcommands that analyse files. Their docstrings, and those of their settings, are the help text."""

import sys
from collections.abc import Callable, Iterable
from json import dumps
from pathlib import Path
from typing import Any

from cytojax import assays, workflows
from cytojax.io.options import LabelFormat, ReadOptions
from cytojax.runtime.devices import Cluster, enable_compilation_cache

_ASSAY_HELP = """{spec.summary}

Example: {spec.example}

Args:
    inputs: {spec.input_help}
    out: The directory for the tables and the report; by default, one under results/. An interrupted run resumes there.
    format: Write label images as OME-TIFF or as OME-Zarr.
"""


def run_demo(out: Path = Path("cytojax-demo"), seed: int = 0) -> int:
    """Run the assays on simulated experiments. Nothing is downloaded.

    Example: cytojax demo --out demo

    Args:
        out: The directory for the simulated images and the reports.
        seed: Seeds the simulation.
    """
    enable_compilation_cache()
    print(f"Open {workflows.run_demo(out, seed=seed)}")
    return 0


def print_file_info(file: Path, /, scene: int = 0, json: bool = False) -> int:
    """Show an image's axes, shape and calibration.

    Example: cytojax info brain.ome.tif --json

    Args:
        file: An image, or a directory of numbered images.
        scene: The scene to describe, counted from 0.
        json: Print JSON, with null for what is unknown.
    """
    metadata = workflows.describe_file(file, scene=scene)
    lines = (f"{name:18}{'unknown' if value is None else value}" for name, value in metadata.items() if value != [])
    print(dumps(metadata) if json else "\n".join(lines))
    return 0


def build_assay_command(name: str) -> Callable[..., int]:
    """Return the subcommand of the assay `name`, with the annotations and docstring from which tyro makes options."""
    spec = assays.get_command_spec(name)

    def run_command(
        inputs: list[Path],
        /,
        out: Path | None = None,
        settings: Any = spec.settings_type(),
        files: Any = spec.annotation_files_type(),
        reading: ReadOptions = ReadOptions(),
        format: LabelFormat = "tiff",
        cluster: Cluster = Cluster(),
    ) -> int:
        enable_compilation_cache()
        cluster.join()
        run = workflows.run_assay(
            name, inputs, out, settings, annotation_files=files, reading=reading, label_format=format
        )
        notes = run.results.notes if run.results else []
        print(*run.answer, *(f"Note: {note}" for note in notes), f"Open {run.report}", sep="\n")
        print_errors(run.failures)
        return 1 if run.failures else 0

    run_command.__annotations__ |= {"settings": spec.settings_type, "files": spec.annotation_files_type}
    run_command.__doc__ = _ASSAY_HELP.format(spec=spec)
    return run_command


def print_errors(messages: Iterable[str]) -> None:
    """Print each of `messages` as a line on standard error."""
    for message in messages:
        print(f"cytojax: {message}", file=sys.stderr)
