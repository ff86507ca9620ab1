"""Read a table from an xlsx workbook, or from delimited text with any common separator and encoding."""

import csv
import io
import math
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Iterator, Set
from pathlib import Path
from typing import NamedTuple

import chardet
import pandas as pd

from cytojax.errors import InputError

SUFFIXES = (".csv", ".tsv", ".xlsx")
"""The lower-case suffixes of the supported sheet formats."""

_SEPARATORS = ",;\t|"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
_MISSING_VALUES = ("", "na", "n/a")
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")


class _Grid(NamedTuple):
    """One interpretation of a file as cells: a worksheet, or the text split by one separator."""

    rows: list[list[str]]
    """Every row, including titles and empty rows."""
    separator: str
    """The separator of a text file. Empty for a worksheet."""


def read_sheet(path: Path, required_columns: Set[str], numeric_columns: Set[str]) -> pd.DataFrame:
    """Read the rows below the header, which is the first row that names all required columns.

    Empty rows, repeated headers and unnamed columns are dropped.

    Args:
        path: A CSV, TSV or xlsx file.
        required_columns: The columns that identify the header, in `snake_case`.
        numeric_columns: The columns to parse as floats if they are present, with NaN for an empty cell.

    Returns:
        The table, with `snake_case` column names, indexed by the sheet's row numbers from 1. Cells outside
        `numeric_columns` stay text, so that an identifier such as `007` is preserved.

    Raises:
        InputError: If the file is unreadable, the header is missing or ambiguous, or a row or number is malformed.
    """
    grid, header_index = _find_header(path, required_columns)
    columns = _normalise_column_names(grid.rows[header_index])
    for name, count in Counter(columns).items():
        if name and count > 1:
            raise InputError(f"{path}: {count} columns are named {name}; keep one")

    cells_by_row_number = {}
    for row_number, row in enumerate(grid.rows[header_index + 1 :], start=header_index + 2):
        cells = [cell.strip() for cell in row]
        if any(cells[len(columns) :]):
            advice = f"quote each cell that contains {grid.separator!r}"
            raise InputError(f"{path}, row {row_number}: the row has more cells than the header; {advice}")
        if any(cells) and _normalise_column_names(cells) != columns:
            padding = [""] * (len(columns) - len(cells))
            cells_by_row_number[row_number] = cells[: len(columns)] + padding

    rows = list(cells_by_row_number.values())
    table = pd.DataFrame(rows, index=list(cells_by_row_number), columns=columns, dtype=str)
    table = table[[name for name in columns if name]]
    for name in columns:
        if name in numeric_columns:
            table[name] = [
                parse_number(cell, f"{path}, row {row_number}: {name}", separator=grid.separator)
                for row_number, cell in table[name].items()
            ]
    return table


def _find_header(path: Path, required_columns: Set[str]) -> tuple[_Grid, int]:
    """Return the first grid of `path` with a row that names all `required_columns`, and the index of that row."""
    try:
        grids = list(_read_grids(path))
    except (OSError, ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: the file cannot be read as a sheet ({error})") from error

    candidates = []
    for grid in grids:
        for row_index, row in enumerate(grid.rows):
            if required_columns <= set(_normalise_column_names(row)):
                candidates.append((grid, row_index))
                break
    required_names = ", ".join(sorted(required_columns))
    if not candidates:
        raise InputError(f"{path}: no row names the column {required_names}; add a header row")
    if _is_workbook(path) and len(candidates) > 1:
        raise InputError(f"{path}: {len(candidates)} worksheets have the column {required_names}; keep one")
    return candidates[0]


def _is_workbook(path: Path) -> bool:
    """Return whether `path` names an xlsx file."""
    return path.suffix.lower() == ".xlsx"


def _read_grids(path: Path) -> Iterator[_Grid]:
    """Yield a grid for each worksheet of `path`, or for each possible separator of its text."""
    if _is_workbook(path):
        for worksheet in pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False).values():
            yield _Grid(worksheet.to_numpy().tolist(), "")
        return
    text = _decode_text(path.read_bytes())
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        yield _Grid(list(reader), separator)


def _decode_text(content: bytes) -> str:
    """Decode `content` in the one of `_ENCODINGS` that chardet identifies from all its bytes."""
    detection = chardet.detect(content, max_bytes=sys.maxsize, include_encodings=_ENCODINGS, no_match_encoding=None)
    if detection["encoding"] is None:
        raise InputError("its encoding is not UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8")
    return content.decode(detection["encoding"])


def _normalise_column_names(cells: list[str]) -> list[str]:
    """Convert header `cells` to `snake_case`, so that `Pixel size (µm)` becomes `pixel_size_um`."""
    return [re.sub(r"[\W_]+", "_", fold_case(cell)).strip("_") for cell in cells]


def fold_case(text: str) -> str:
    """Convert `text` to lower case, with `u` for both the micro sign and the Greek mu."""
    return text.casefold().replace("μ", "u")


def parse_number(cell: str, location: str, *, separator: str = "") -> float:
    """Parse a number that has a decimal point or a decimal comma.

    Args:
        cell: The text of the cell.
        location: The start of an error message, which identifies the cell.
        separator: The separator of the sheet. With `;`, a comma is always a decimal comma.

    Returns:
        The number, or NaN if the cell is empty, `NA` or `n/a`.

    Raises:
        InputError: If `cell` is not a number, or its comma could be a thousands separator, as in `1,200`.
    """
    if cell.casefold() in _MISSING_VALUES:
        return math.nan
    if separator != ";" and _AMBIGUOUS_COMMA.fullmatch(cell):
        raise InputError(
            f"{location} is {cell!r}, whose comma could be a decimal or thousands separator; write it without the comma"
        )
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise InputError(f"{location} is {cell!r}, which is not a number") from None
