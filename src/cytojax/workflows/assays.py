"""Typed forms of `run_assay`, one for each assay. Each does what the command of the same name does."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cytojax.assays.apoptosis import settings as apoptosis_settings
from cytojax.assays.axons import settings as axons_settings
from cytojax.assays.heart import settings as heart_settings
from cytojax.assays.spots import settings as spots_settings
from cytojax.assays.texture import settings as texture_settings
from cytojax.io.options import LabelFormat, ReadOptions
from cytojax.workflows.runner import Run, run_assay

if TYPE_CHECKING:  # Running one assay does not import the others.
    from cytojax.assays import apoptosis, axons, heart, spots, texture


def run_spots(
    inputs: Sequence[str | Path],
    out: str | Path,
    settings: spots_settings.Settings = spots_settings.Settings(),
    *,
    reading: ReadOptions = ReadOptions(),
    label_format: LabelFormat = "tiff",
) -> "Run[spots.Results]":
    """Detect spots in image files, as `cytojax spots` does.

    Args:
        inputs: Images, directories of images, or sample sheets.
        out: The directory for the tables, the images and the report.
        settings: The assay's settings.
        reading: Axes, channel, scene and calibration, where the files do not determine them.
        label_format: Write images as OME-TIFF or OME-Zarr.

    Returns:
        The results, and the inputs that failed.
    """
    return run_assay("spots", inputs, out, settings, reading=reading, label_format=label_format)


def run_texture(
    inputs: Sequence[str | Path],
    out: str | Path,
    settings: texture_settings.Settings = texture_settings.Settings(),
    *,
    masks: str | Path | None = None,
    boxes: str | Path | None = None,
    reading: ReadOptions = ReadOptions(),
    label_format: LabelFormat = "tiff",
) -> "Run[texture.Results]":
    """Measure the texture of OCT volumes, as `cytojax texture` does.

    Args:
        inputs: Images, directories of images, or sample sheets.
        out: The directory for the tables, the images and the report.
        settings: The assay's settings.
        masks: A directory of label volumes with the inputs' names and shapes. Each non-zero value is an ROI.
        boxes: A table of ROIs: `file`, `z`, `y`, `x`, `z_size`, `y_size` and `x_size`.
        reading: Axes, channel, scene and calibration, where the files do not determine them.
        label_format: Write images as OME-TIFF or OME-Zarr.

    Returns:
        The results, and the inputs that failed.
    """
    files = texture_settings.AnnotationFiles(masks=_to_path(masks), boxes=_to_path(boxes))
    return run_assay(
        "texture", inputs, out, settings, annotation_files=files, reading=reading, label_format=label_format
    )


def run_axons(
    inputs: Sequence[str | Path],
    out: str | Path,
    settings: axons_settings.Settings = axons_settings.Settings(),
    *,
    reading: ReadOptions = ReadOptions(),
    label_format: LabelFormat = "tiff",
) -> "Run[axons.Results]":
    """Measure axon degeneration in movies or stills, as `cytojax axons` does.

    Args:
        inputs: Images, directories of images, or sample sheets.
        out: The directory for the tables, the images and the report.
        settings: The assay's settings.
        reading: Axes, channel, scene and calibration, where the files do not determine them.
        label_format: Write images as OME-TIFF or OME-Zarr.

    Returns:
        The results, and the inputs that failed.
    """
    return run_assay("axons", inputs, out, settings, reading=reading, label_format=label_format)


def run_apoptosis(
    inputs: Sequence[str | Path],
    out: str | Path,
    settings: apoptosis_settings.Settings = apoptosis_settings.Settings(),
    *,
    tracks: str | Path | None = None,
    reading: ReadOptions = ReadOptions(),
    label_format: LabelFormat = "tiff",
) -> "Run[apoptosis.Results]":
    """Detect cell deaths in movies, as `cytojax apoptosis` does.

    Args:
        inputs: Images, directories of images, or sample sheets.
        out: The directory for the tables, the images and the report.
        settings: The assay's settings.
        tracks: A table of cell tracks (`file`, `track`, `frame`, `y`, `x`), to measure each event's neighbours.
        reading: Axes, channel, scene and calibration, where the files do not determine them.
        label_format: Write images as OME-TIFF or OME-Zarr.

    Returns:
        The results, and the inputs that failed.
    """
    files = apoptosis_settings.AnnotationFiles(tracks=_to_path(tracks))
    return run_assay(
        "apoptosis", inputs, out, settings, annotation_files=files, reading=reading, label_format=label_format
    )


def run_heart(
    inputs: Sequence[str | Path],
    out: str | Path,
    settings: heart_settings.Settings = heart_settings.Settings(),
    *,
    reading: ReadOptions = ReadOptions(),
    label_format: LabelFormat = "tiff",
) -> "Run[heart.Results]":
    """Measure the rate and chamber volumes of heart recordings, as `cytojax heart` does.

    Args:
        inputs: Images, directories of images, or sample sheets.
        out: The directory for the tables, the images and the report.
        settings: The assay's settings.
        reading: Axes, channel, scene and calibration, where the files do not determine them.
        label_format: Write images as OME-TIFF or OME-Zarr.

    Returns:
        The results, and the inputs that failed.
    """
    return run_assay("heart", inputs, out, settings, reading=reading, label_format=label_format)


def _to_path(path: str | Path | None) -> Path | None:
    return Path(path) if path else None
