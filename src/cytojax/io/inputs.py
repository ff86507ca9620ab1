"""Expand the paths on a command line into a list of input files, each with its metadata from a sample sheet."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cytojax.errors import InputError, prefix_errors
from cytojax.io import images, sheets
from cytojax.io.options import CALIBRATION_NAMES, Calibration

_NUMERIC_COLUMNS = (*CALIBRATION_NAMES, "scene")


@dataclass(frozen=True)
class InputFile:
    """One input of an assay, with the metadata from its row of a sample sheet."""

    path: Path
    """An image file, or a directory that is one recording."""
    columns: dict[str, str] = field(default_factory=dict)
    """The row's remaining cells by column name, such as `condition` and `subject`."""
    calibration: Calibration = field(default_factory=Calibration)
    """The row's calibration."""
    scene: int | None = None
    """The index of the scene that the row selects, if it selects one."""


def list_inputs(paths: Sequence[Path], *, stack: bool = False) -> list[InputFile]:
    """Expand sample sheets and directories into input files. The images are not opened.

    Args:
        paths: Images, directories of images, or sample sheets.
        stack: Whether a directory is one recording. Otherwise each of its images is an input.

    Returns:
        The inputs in order, without duplicates.

    Raises:
        InputError: If there is no input, a sheet is invalid, or an image is listed twice with different metadata.
    """
    inputs: list[InputFile] = []
    for path in paths:
        if images.is_image_directory(path) and not stack:
            image_paths = images.list_images(path)
            if not image_paths:
                raise InputError(f"{path}: the directory contains no image of the types {', '.join(images.SUFFIXES)}")
            inputs.extend(map(InputFile, image_paths))
        elif path.suffix.lower() in sheets.SUFFIXES and not path.is_dir():
            inputs.extend(_read_sample_sheet(path))
        else:
            inputs.append(InputFile(path))
    if not inputs:
        raise InputError("no image is listed; give an image, a directory, or a sample sheet with at least one row")
    return _remove_duplicates(inputs)


def _remove_duplicates(inputs: Sequence[InputFile]) -> list[InputFile]:
    """Keep the first of the `inputs` with the same file and scene, and check that the others have equal metadata."""
    unique_inputs: dict[tuple[Path, int | None], InputFile] = {}
    for input_file in inputs:
        first = unique_inputs.setdefault((input_file.path.resolve(), input_file.scene), input_file)
        if first.columns != input_file.columns or first.calibration != input_file.calibration:
            raise InputError(f"{input_file.path}: the file is listed twice with different metadata; keep one entry")
    return list(unique_inputs.values())


def _read_sample_sheet(path: Path) -> Iterator[InputFile]:
    """Yield an input for each row of the sample sheet at `path`."""
    table = sheets.read_sheet(path, required_columns={"file"}, numeric_columns=set(_NUMERIC_COLUMNS))
    for name in table.columns.intersection(["file", "subject", "batch"]):
        # An empty cell can mean "as above" or "unknown", and a wrong guess would invalidate the statistics.
        is_empty = table[name] == ""
        is_unused_column = name != "file" and is_empty.all()
        if is_empty.any() and not is_unused_column:
            raise InputError(f"{path}, row {is_empty.idxmax()}: {name} is empty; fill it in on every row")
    for row_number, row in table.to_dict("index").items():
        with prefix_errors(f"{path}, row {row_number}"):
            input_file = _parse_row(row, path.parent)
        yield input_file


def _parse_row(row: dict[str, Any], sheet_directory: Path) -> InputFile:
    """Convert a `row` of a sample sheet, whose `file` is relative to `sheet_directory`."""
    numbers = {name: row[name] for name in _NUMERIC_COLUMNS if not math.isnan(row.get(name, math.nan))}
    scene = numbers.pop("scene", None)
    if scene is not None and not scene.is_integer():
        raise InputError(f"scene must be an integer, not {scene}")
    # Whitespace is normalised, so that a no-break space does not create a new group.
    columns = {name: " ".join(cell.split()) for name, cell in row.items() if name not in ("file", *_NUMERIC_COLUMNS)}
    return InputFile(
        path=sheet_directory / row["file"].replace("\\", os.sep),
        columns=columns,
        calibration=Calibration(**numbers),
        scene=None if scene is None else int(scene),
    )
