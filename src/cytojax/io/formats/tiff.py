"""Read TIFF, ImageJ TIFF and OME-TIFF files through tifffile."""

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from cytojax.errors import InputError
from cytojax.io.calibration import build_calibration, convert_to_seconds, convert_to_um
from cytojax.io.lazy_array import PlaneArray
from cytojax.io.options import Calibration
from cytojax.io.scenes import Scene, check_size, normalise_axis_name

SUFFIXES = (".tif", ".tiff")
_RESOLUTION_UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}
_MAX_TAG_PIXEL_SIZE_UM = 20  # A coarser resolution tag (under 1270 dpi) describes a printer or a screen.


def open_tiff(path: Path, companion: Path | None = None) -> tuple[list[Path], list[Scene]]:
    """Read the headers of a TIFF file.

    Args:
        path: The file, or any member of a multi-file OME-TIFF.
        companion: The OME-XML file that holds the metadata of `path`, if `path` refers to one.

    Returns:
        The files that store the image, of which the first has the metadata; and a scene for each series.

    Raises:
        InputError: If a file is missing or truncated, or the header exceeds the size limits.
    """
    with TiffFile(path, omexml=companion.read_text("utf-8") if companion else None) as tiff:
        first_page = tiff.pages.first
        check_size(_get_imagej_plane_count(tiff), (first_page.imagelength, first_page.imagewidth))
        if tiff.ome_metadata is None:
            return [path], _build_plain_scenes(tiff)

        ome = ElementTree.fromstring(tiff.ome_metadata)
        reference = ome.find("{*}BinaryOnly")
        if reference is not None and companion is None:
            metadata_file = _find_metadata_file(path, reference.attrib["MetadataFile"])
            if metadata_file.suffix.lower() in SUFFIXES:
                return open_tiff(metadata_file)
            return open_tiff(path, companion=metadata_file)

        other_files = _find_other_files(path, ome)
        scenes = _build_ome_scenes(tiff, ome, is_single_file=not other_files)
    files = [path, *other_files]
    return ([companion, *files] if companion else files), scenes


def _build_plain_scenes(tiff: TiffFile) -> list[Scene]:
    """Build a scene for each series of `tiff`, which has no OME metadata."""
    _check_truncation(tiff)
    lock = threading.Lock()
    scenes = []
    for series in tiff.series:
        axes, pixels = _open_series(series, lock)
        scenes.append(Scene(axes, pixels, _parse_tag_calibration(tiff, series.keyframe)))
    return scenes


def _build_ome_scenes(tiff: TiffFile, ome: Element, *, is_single_file: bool) -> list[Scene]:
    """Build a scene for each image in the `ome` metadata of `tiff`."""
    elements = ome.findall("{*}Image/{*}Pixels")
    # The sizes are checked first, because `tiff.series` allocates a list with an entry for each plane.
    for element in elements:
        sizes = {axis: int(element.get(f"Size{axis}", 1)) for axis in "TCZYX"}
        check_size(sizes["T"] * sizes["C"] * sizes["Z"], (sizes["Y"], sizes["X"]))
    if is_single_file:
        _check_truncation(tiff)
    if [series.kind for series in tiff.series] != ["ome"] * len(elements):
        raise InputError("the OME metadata does not match the stored planes; save the file again from Fiji")

    lock = threading.Lock()
    scenes = []
    for series, element in zip(tiff.series, elements, strict=True):
        axes, pixels = _open_series(series, lock)
        channel_names = [channel.attrib["Name"] for channel in element.iterfind("{*}Channel[@Name]")]
        scene = Scene(axes, pixels, _parse_ome_calibration(element), channel_names)
        scenes.append(scene.with_timestamps(_parse_ome_timestamps(element)))
    return scenes


def _open_series(series: TiffPageSeries, lock: threading.Lock) -> tuple[str, PlaneArray]:
    """Return the scene axes and lazy pixels of `series`. `lock` guards the file handle, which all series share."""
    stored_axes = [
        (letter, size)
        for letter, size in zip(series.axes.lower(), series.shape, strict=True)
        if size > 1 or letter in "yx"
    ]
    letters = [letter for letter, _ in stored_axes]
    sizes = [size for _, size in stored_axes]
    outer_ndim = next(axis for axis in range(len(sizes) + 1) if math.prod(sizes[axis:]) <= series.keyframe.size)
    outer_axes = list(range(outer_ndim))
    if series.kind == "ome":  # Every DimensionOrder is presented as t, c, z.
        outer_axes.sort(key=lambda axis: "tcz".find(letters[axis]))
    page_strides = [math.prod(sizes[axis + 1 : outer_ndim]) for axis in outer_axes]
    data_offset = series.dataoffset

    def read_plane(index: tuple[int, ...]) -> np.ndarray:
        page_index = sum(position * stride for position, stride in zip(index, page_strides, strict=True))
        with lock:
            return _read_page(series, page_index, data_offset)

    axis_order = [*outer_axes, *range(outer_ndim, len(sizes))]
    axes = "".join(normalise_axis_name(letters[axis]) for axis in axis_order)
    shape = tuple(sizes[axis] for axis in axis_order)
    return axes, PlaneArray(shape, np.dtype(series.dtype), outer_ndim, read_plane)


def _read_page(series: TiffPageSeries, page_index: int, data_offset: int | None) -> np.ndarray:
    """Read page `page_index` of `series`, and leave no file open.

    Contiguous data is read relative to `data_offset`, because ImageJ lists only the first page of a very large stack.
    """
    tiff = cast(TiffFile, series.parent)
    with _reopen_file(tiff):
        if data_offset is not None:
            tiff.filehandle.seek(data_offset + page_index * series.keyframe.nbytes)
            return tiff.filehandle.read_array(tiff.byteorder + series.dtype.char, series.keyframe.size)
        page = series[page_index]
    if page is None:
        raise InputError(f"plane {page_index} is missing from the file")
    with _reopen_file(page.parent):  # In a multi-file OME-TIFF, this can be another file.
        return page.asarray()


@contextlib.contextmanager
def _reopen_file(tiff: TiffFile) -> Iterator[None]:
    """Open the closed file handle of `tiff` for the duration of the block."""
    tiff.filehandle.open()
    try:
        yield
    finally:
        tiff.filehandle.close()


def _find_metadata_file(path: Path, name: str) -> Path:
    """Return the file `name` in the directory of `path`, which holds the OME metadata of `path`."""
    metadata_file = path.with_name(Path(name).name)
    if metadata_file == path or not metadata_file.exists():
        raise InputError(f"the OME metadata is in {name}, which is missing; copy it into the same directory")
    return metadata_file


def _find_other_files(path: Path, ome: Element) -> Sequence[Path]:
    """Return the sorted files other than `path` in which the `ome` metadata locates planes."""
    # A file identifies itself by UUID, so it may have been renamed since it was written.
    files = {
        path.with_name(Path(reference.attrib["FileName"]).name)
        for reference in ome.iterfind(".//{*}TiffData/{*}UUID[@FileName]")
        if reference.text != ome.get("UUID")
    }
    other_files = sorted(files - {path})
    for file in other_files:
        if not file.exists():
            raise InputError(
                f"part of this OME-TIFF is in {file.name}, which is missing; copy it into the same directory"
            )
    return other_files


def _get_imagej_plane_count(tiff: TiffFile) -> int:
    """Return the plane count in the ImageJ metadata of `tiff`, or 1 if there is none."""
    return (tiff.imagej_metadata or {}).get("images", 1)


def _check_truncation(tiff: TiffFile) -> None:
    """Raise `InputError` if `tiff` is truncated. tifffile only logs that, and reads the planes that remain."""
    page_count = sum(series.size // series.keyframe.size for series in tiff.series)
    last_page = tiff.pages[-1]
    samples_per_pixel = cast(TiffPage, last_page.keyframe).samplesperpixel
    has_all_planes = page_count * samples_per_pixel >= _get_imagej_plane_count(tiff)

    segments = zip(last_page.dataoffsets, last_page.databytecounts, strict=True)
    has_all_data = all(offset + byte_count <= tiff.filehandle.size for offset, byte_count in segments)

    # The offset to the next page is zero after the last page of a complete file.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    has_terminator = not any(tiff.filehandle.read(tiff.tiff.offsetsize))

    has_all_pages = all(page is not None for series in tiff.series if series.dataoffset is None for page in series)
    if not (has_all_planes and has_all_data and has_terminator and has_all_pages):
        raise InputError("the file is truncated, with fewer pixels than its header lists; copy or export it again")


def _parse_tag_calibration(tiff: TiffFile, page: TiffPage) -> Calibration:
    """Parse the calibration from the resolution tags of `page` and the ImageJ metadata of `tiff`."""
    width, height = (1 / pixels_per_unit if pixels_per_unit else 0 for pixels_per_unit in page.resolution)
    imagej = tiff.imagej_metadata or {}
    unit = imagej.get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit)
    width_um = convert_to_um(width, unit)
    height_um = convert_to_um(height, imagej.get("yunit", unit))
    is_print_resolution = unit in ("inch", "cm") and (width_um or 0) > _MAX_TAG_PIXEL_SIZE_UM
    if "XResolution" not in page.tags or is_print_resolution:
        width_um = height_um = unit = None
    z_step_um = convert_to_um(imagej.get("spacing"), imagej.get("zunit", unit))
    frame_interval_s = convert_to_seconds(imagej.get("finterval"), imagej.get("tunit", "s"))
    return build_calibration(width_um, height_um, z_step_um, frame_interval_s)


def _parse_ome_calibration(pixels: Element) -> Calibration:
    """Parse the calibration from an OME `pixels` element."""
    width_um, height_um, z_step_um = (
        convert_to_um(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XYZ"
    )
    frame_interval_s = convert_to_seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    return build_calibration(width_um, height_um, z_step_um, frame_interval_s)


def _parse_ome_timestamps(pixels: Element) -> list[float]:
    """Return the sorted times, in seconds, of the frames of an OME `pixels` element whose first plane has one."""
    planes = pixels.iterfind("{*}Plane[@TheZ='0'][@TheC='0']")
    timestamps_s = (convert_to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s")) for plane in planes)
    return sorted(timestamp for timestamp in timestamps_s if timestamp is not None)
