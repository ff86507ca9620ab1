"""Parse the times and doses of a sample sheet, such as `4`, `0,5`, `30 min` or `50 µM`."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from cytojax.errors import InputError
from cytojax.io.calibration import convert_to_seconds
from cytojax.io.sheets import fold_case, parse_number

_SECONDS_PER_HOUR = 3600
_MICROMOLAR_PER_UNIT = {"pm": 1e-6, "nm": 1e-3, "um": 1, "mm": 1e3, "m": 1e6}
_MOLAR_SYMBOLS = {"pm": "pM", "nm": "nM", "um": "µM", "mm": "mM"}
_QUANTITY_PATTERN = re.compile(r"(?P<number>[-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*(?P<unit>[^\d.,:]*)")
_LIST_SEPARATOR = re.compile(r"[,;]?\s+|;")


class _Quantity(NamedTuple):
    """The content of one cell."""

    value: float
    """The number, or NaN for an empty cell."""
    unit: str
    """The unit in the cell, or else in the column name. Empty if neither has one."""


def parse_hours(samples: pd.DataFrame) -> pd.Series:
    """Parse the acquisition time of each sample.

    Args:
        samples: The sample table. The times are in a column `time`, or in one with a unit such as `time_min`. A unit in
            a cell overrides that of the column, and the default is hours.

    Returns:
        Hours as floats, with the index of `samples`. NaN for an empty cell, or if there is no such column.

    Raises:
        InputError: If a cell is not a time, or several columns give the time.
    """
    column, column_unit = _find_column(samples, "time", lambda unit: convert_to_seconds(1, unit) is not None)
    hours = []
    for quantity in _parse_column(column, column_unit or "h"):
        seconds = convert_to_seconds(quantity.value, quantity.unit)
        if seconds is None:
            raise InputError(f"the column {column.name} has the unknown unit {quantity.unit!r}; use s, min, h or d")
        hours.append(seconds / _SECONDS_PER_HOUR)
    return pd.Series(hours, samples.index, float)


def parse_frame_times(columns: Mapping[str, str]) -> list[float]:
    """Parse the frame times of one sample.

    Args:
        columns: The sample's cells by column name. The times are a list such as `0 30 90` in a column `frame_times_s`,
            `frame_times_ms`, `frame_times_min` or `frame_times_h`.

    Returns:
        The times in seconds. Empty if the sample has none.

    Raises:
        InputError: If the column name has no unit, or an entry is not a number.
    """
    for name, cell in columns.items():
        if name.startswith("frame_times") and cell:
            seconds_per_unit = convert_to_seconds(1, name.removeprefix("frame_times_"))
            if seconds_per_unit is None:
                raise InputError(f"the column {name} needs a unit, as in frame_times_min")
            return [seconds_per_unit * parse_number(entry, name) for entry in _LIST_SEPARATOR.split(cell)]
    return []


def parse_doses(samples: pd.DataFrame) -> tuple[pd.Series, str]:
    """Parse the dose of each sample.

    Args:
        samples: The sample table. The doses are in a column `dose`, or in one with a molar unit such as `dose_um`. A
            unit in a cell overrides that of the column.

    Returns:
        The doses as floats, with the index of `samples` and NaN for an empty cell; and their unit, which is empty if it
        is unknown. Doses in several molar units are converted to µM.

    Raises:
        InputError: If a cell is not a dose, non-molar units are mixed, or several columns give the dose.
    """
    column, column_unit = _find_column(samples, "dose", lambda unit: unit in _MICROMOLAR_PER_UNIT)
    quantities = _parse_column(column, column_unit)
    doses = pd.Series([quantity.value for quantity in quantities], samples.index, float)
    units = {quantity.unit for quantity in quantities if quantity.value > 0}
    if len(units) <= 1:
        unit = next(iter(units), "")
        return doses, _MOLAR_SYMBOLS.get(fold_case(unit), unit)

    if not all(fold_case(unit) in _MICROMOLAR_PER_UNIT for unit in units):
        unit_names = ", ".join(sorted(unit or "none" for unit in units))
        raise InputError(f"the column {column.name} has several units ({unit_names}); use one, or only molar units")
    factors = [_MICROMOLAR_PER_UNIT.get(fold_case(quantity.unit), 1) for quantity in quantities]
    return doses * factors, "µM"


def _find_column(samples: pd.DataFrame, name: str, is_unit: Callable[[str], bool]) -> tuple[pd.Series, str]:
    """Return the column `name` or `name_<unit>` of `samples`, or NaN if there is none, and the unit in its name."""
    units_by_column = {}
    for column in samples:
        prefix, _, suffix = str(column).partition("_")
        unit = suffix.strip("_")
        if prefix == name and (not unit or is_unit(unit)):
            units_by_column[column] = unit
    if not units_by_column:
        return pd.Series(np.nan, samples.index, name=name), ""
    column, *other_columns = units_by_column
    if other_columns:
        raise InputError(f"the columns {column} and {other_columns[0]} both give the {name}; keep one")
    return samples[column], units_by_column[column]


def _parse_column(column: pd.Series, default_unit: str) -> list[_Quantity]:
    """Split each cell of `column` into a number and a unit, which is `default_unit` if the cell has none."""
    quantities = []
    for cell in column:
        text = "" if pd.isna(cell) else str(cell).strip()
        match = _QUANTITY_PATTERN.fullmatch(text)
        number, unit = match.group("number", "unit") if match else (text, "")
        quantities.append(_Quantity(parse_number(number, str(column.name)), unit or default_unit))
    return quantities
