"""Options that control how input files are read.

The command line imports this module to build its help, so it must not import NumPy, pandas or JAX.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

from cytojax.errors import InputError

LabelFormat = Literal["tiff", "zarr"]
"""The file format of label images: OME-TIFF or OME-Zarr."""


@dataclass(frozen=True)
class Calibration:
    """The physical scale of an image. `None` marks an unknown value, for which no default is assumed.

    Raises:
        InputError: If a value is not positive and finite.
    """

    pixel_size_um: float | None = None
    """Width of a pixel in µm. Overrides the sample sheet and the file's metadata."""
    z_step_um: float | None = None
    """Distance between planes in µm. Overrides the sample sheet and the file's metadata."""
    frame_interval_s: float | None = None
    """Time between frames in seconds. Overrides the sample sheet and the file's metadata."""

    def __post_init__(self) -> None:
        for name, value in self.get_known_values().items():
            if not 0 < value < math.inf:
                option = "--" + name.replace("_", "-")
                raise InputError(f"{name} must be a positive number, not {value}; check {option} or the sample sheet")

    def get_known_values(self) -> dict[str, float]:
        """Return the fields that are not `None`.

        Returns:
            The values by field name.
        """
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


CALIBRATION_NAMES = tuple(field.name for field in dataclasses.fields(Calibration))
"""The field names of `Calibration`, which are also columns of a sample sheet."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read images whose metadata is missing or ambiguous."""

    axes: str | None = None
    """The stored axes in order, from t, z, c, y and x, such as zcyx. `cytojax info` shows their lengths."""
    channel: str | None = None
    """The channel to measure: its index from 0, its name, or red, green or blue."""
    scene: int | None = None
    """Measure only the scene with this index, from 0. By default each scene is a sample."""
    stack: bool = False
    """Read the numbered files of a directory as one recording."""
    calibration: Calibration = Calibration()
    """Values that override the sample sheet and the file's metadata."""


@dataclass(frozen=True)
class MaskOptions:
    """How to read label images whose values are neither class indices nor a binary mask of 0 and 255."""

    ignore: int | None = None
    """Pixels with this value are excluded from training and scoring."""
    colours: tuple[str, ...] = ()
    """The class of each colour, such as: axon=red swelling=#00ff00 fragment=blue ignore=grey."""
