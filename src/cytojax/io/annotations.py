"""Read tables of image coordinates: annotated events, cell tracks and boxes."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cytojax.errors import InputError
from cytojax.io.images import normalise_stem
from cytojax.io.sheets import read_sheet

_BOX_COLUMNS = ("z", "z_size", "y", "y_size", "x", "x_size")
_EXCLUDED_IMAGE_INDEX = -1


def read_points(path: Path, movies: Sequence[Path], id_column: str) -> list[pd.DataFrame]:
    """Read a table of points, and split it by movie.

    Args:
        path: A sheet with the columns `x` and `y` in pixels and `frame` (or `t`), all from 0. With several movies it
            also needs `file`: a path relative to the sheet or the working directory, or a file name.
        movies: The paths of the movies.
        id_column: The optional column that groups points, such as `track` or `event`. A row without a value there is a
            group by itself.

    Returns:
        A table for each of `movies`, with the integer columns `id_column` (renumbered from 1) and `frame`, and the
        float columns `y` and `x`. Rows of existing files that are not among `movies` are dropped.

    Raises:
        InputError: If a column or coordinate is missing, `file` is ambiguous, or a group has two points in one frame.
    """
    table = read_sheet(path, required_columns={"x", "y"}, numeric_columns={"x", "y", "frame", "t"})
    if "frame" not in table:
        table = table.rename(columns={"t": "frame"})
    if "frame" not in table:
        raise InputError(f"{path}: the table has no column frame; add one with frame indices from 0")
    _check_rows(path, table[["frame", "y", "x"]].isna().any(axis=1), "frame, y or x is empty")
    _check_rows(path, table["frame"] % 1 != 0, "frame must be an integer index from 0, not a time")

    movie_indices = _match_rows_to_images(path, table, movies)
    ids = table.get(id_column, pd.Series("", table.index))
    ids = ids.where(ids != "", "row " + table.index.astype(str))
    id_codes, _ = pd.factorize(ids)
    table[id_column] = id_codes + 1
    is_duplicate = table.assign(movie_index=movie_indices).duplicated(["movie_index", id_column, "frame"])
    _check_rows(path, is_duplicate, f"this {id_column} occurs twice in one frame")

    dtypes = {id_column: int, "frame": int, "y": float, "x": float}
    return [table.loc[movie_indices == index, list(dtypes)].astype(dtypes) for index in range(len(movies))]


def read_boxes(path: Path, volumes: Sequence[Path]) -> list[list[tuple[slice, ...]]]:
    """Read a table of boxes, and split it by volume.

    Args:
        path: A sheet with the first voxel (from 0) in `z`, `y` and `x`, and the extent in `z_size`, `y_size` and
            `x_size`. Only the columns for `x` are required. A box spans every axis for which it has no values. An
            optional `file` column names the volume; without it, every box applies to every volume.
        volumes: The paths of the volumes.

    Returns:
        A list of boxes for each of `volumes`. A box is a tuple of `z, y, x` slices.

    Raises:
        InputError: If a box is incomplete or not in integer voxels, or `file` is ambiguous.
    """
    table = read_sheet(path, required_columns={"x", "x_size"}, numeric_columns=set(_BOX_COLUMNS))
    boxes = []
    for row_number, row in table.reindex(columns=_BOX_COLUMNS).iterrows():
        location = f"{path}, row {row_number}"
        if row.isna().all():
            raise InputError(f"{location}: the box is empty; give {', '.join(_BOX_COLUMNS)}")
        boxes.append(tuple(_parse_box_axis(row, axis, location) for axis in "zyx"))
    if "file" not in table:
        return [list(boxes) for _ in volumes]

    volume_indices = _match_rows_to_images(path, table, volumes)
    return [
        [box for box, volume_index in zip(boxes, volume_indices, strict=True) if volume_index == index]
        for index in range(len(volumes))
    ]


def _parse_box_axis(row: pd.Series, axis: str, location: str) -> slice:
    """Return the slice of the box in `row` along `axis`. `location` starts an error message."""
    start = float(row[axis])
    size = float(row[f"{axis}_size"])
    if math.isnan(start) and math.isnan(size):
        return slice(None)
    if not (start.is_integer() and size.is_integer() and start >= 0 and size >= 1):
        raise InputError(
            f"{location}: {axis}={start:g} and {axis}_size={size:g} are not a box; "
            "expected integer voxels, with a start of 0 or more and a size of 1 or more"
        )
    return slice(int(start), int(start + size))


def _check_rows(path: Path, is_invalid: pd.Series, message: str) -> None:
    """Raise `InputError` with `message` for the first row of the sheet at `path` that `is_invalid` marks."""
    if is_invalid.any():
        raise InputError(f"{path}, row {is_invalid.idxmax()}: {message}")


def _match_rows_to_images(path: Path, table: pd.DataFrame, images: Sequence[Path]) -> pd.Series:
    """Return the index into `images` of each row of `table`, which was read from `path`."""
    if "file" in table:
        names = table["file"]
        return names.map({name: _find_image_index(path, name, images) for name in names.unique()})
    if len(images) > 1:
        raise InputError(f"{path}: with {len(images)} movies, the table needs a column file")
    return pd.Series(0, table.index)


def _find_image_index(path: Path, name: str, images: Sequence[Path]) -> int:
    """Return the index into `images` of the file `name` in the sheet at `path`, by path or else by file name.

    A sheet can also cover files that are not inputs of this run. If such a file exists, its index is negative.
    """
    listed_path = Path(name.replace("\\", os.sep))
    candidates = {(path.parent / listed_path).resolve(), listed_path.resolve()}
    for index, image in enumerate(images):
        if image.resolve() in candidates:
            return index
    if any(candidate.exists() for candidate in candidates):
        return _EXCLUDED_IMAGE_INDEX

    listed_name = listed_path.name.casefold()
    matches = [
        index for index, image in enumerate(images) if listed_name in (image.name.casefold(), normalise_stem(image))
    ]
    if len(matches) != 1:
        raise InputError(f"{path}: {len(matches) or 'no'} inputs are named {name}; give its path in the column file")
    return matches[0]
