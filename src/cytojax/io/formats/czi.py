"""Read Zeiss CZI files through czifile.

A CZI file stores subblocks, each of which is a tile at absolute coordinates along every axis.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

import numpy as np

from cytojax.errors import InputError
from cytojax.io.calibration import build_calibration, convert_to_um
from cytojax.io.formats.diagnostics import suppress_decoder_logs
from cytojax.io.options import Calibration
from cytojax.io.scenes import Scene, build_scene, check_size

if TYPE_CHECKING:
    from czifile import CziDirectoryEntryDV, CziFile, CziImage

# The order in which a scene presents its axes, and so the order of --axes. It is independent of the stored order.
_OUTER_AXIS_ORDER = "TZCRIHVB"
_PLANE_AXES = ("Y", "X", "S")
_OLE_DATE_EPOCH = np.datetime64("1899-12-30")
_SECONDS_PER_DAY = 86400
# Zstandard, JPEG XR and JPEG. A Zstandard stream can follow a header of up to 3 bytes.
_CODEC_SIGNATURE = re.compile(rb".{0,3}\x28\xb5\x2f\xfd|II\xbc|\xff\xd8\xff", re.DOTALL)


def read_czi_scenes(path: Path) -> Iterator[Scene]:
    """Yield each scene of the CZI file at `path` at full resolution, with tiles stitched at their stored positions."""
    from czifile import CziFile

    with CziFile(path, squeeze=False) as czi:
        subblocks = czi.filtered_subblock_directory
        if len({subblock.pixel_type.samples > 1 for subblock in subblocks}) > 1:
            raise InputError("the file mixes RGB and greyscale channels; export the channel to measure")
        metadata = czi.xml_element if czi.xml_element is not None else Element("ImageDocument")
        calibration = _parse_calibration(metadata)
        channels = metadata.iterfind(".//Information/Image/Dimensions/Channels/Channel")
        channel_names = [channel.get("Name", "") for channel in channels]
        timestamps_s = _read_timestamps(czi)

        for image in czi.scenes.values():
            reader = _PlaneReader(path, image)
            axes = [*reader.outer_axes, *_PLANE_AXES]
            scene = build_scene(
                axes,
                [image.sizes[axis] for axis in axes],
                image.dtype,
                reader.read_plane,
                outer_ndim=len(reader.outer_axes),
                calibration=calibration,
                channel_names=_select_axis_values(channel_names, image, "C"),
            )
            yield scene.with_timestamps(_select_axis_values(timestamps_s, image, "T"))


class _PlaneReader:
    """Reads the planes of one scene. The file is open only during a read, and its directory is parsed only once."""

    def __init__(self, path: Path, image: "CziImage") -> None:
        self.outer_axes = sorted(set(image.dims) - set(_PLANE_AXES), key=_OUTER_AXIS_ORDER.find)
        check_size(math.prod(image.sizes[axis] for axis in self.outer_axes), (image.sizes["Y"], image.sizes["X"]))
        self._path = path
        self._origin = dict(zip(image.dims, image.start, strict=True))
        self._bounding_box = image.bbox
        self._plane_shape = [image.sizes[axis] for axis in _PLANE_AXES]
        self._dtype = image.dtype
        self._subblocks_by_plane = _group_subblocks(image.directory_entries, self.outer_axes)

    def read_plane(self, index: tuple[int, ...]) -> np.ndarray:
        """Stitch the plane at `index` along `outer_axes` as `(y, x, s)`, with 0 where no tile lies.

        czifile converts the stored BGR samples to RGB.
        """
        from czifile import CziFile, CziImage

        coordinates = {axis: self._origin[axis] + offset for axis, offset in zip(self.outer_axes, index, strict=True)}
        subblocks = self._subblocks_by_plane.get(tuple(coordinates.values()))
        if subblocks is None:
            return np.zeros(self._plane_shape, self._dtype)
        with suppress_decoder_logs(), CziFile(self._path) as czi:
            _reject_undecoded_tiles(czi, subblocks)
            image = CziImage(czi, tuple(subblocks), roi=self._bounding_box, squeeze=False)
            pixels = image.asarray(maxworkers=1)  # Overlapping tiles must be composited in order.
        # A subblock can span several planes, as in a line scan.
        selection = tuple(
            slice(None) if axis in _PLANE_AXES else coordinates.get(axis, start) - start
            for axis, start in zip(image.dims, image.start, strict=True)
        )
        stored_plane_axes = [axis for axis in image.dims if axis in _PLANE_AXES]
        return pixels[selection].transpose([stored_plane_axes.index(axis) for axis in _PLANE_AXES])


def _reject_undecoded_tiles(czi: "CziFile", subblocks: Sequence["CziDirectoryEntryDV"]) -> None:
    """Raise `InputError` if a compressed one of `subblocks` has its raw size, since czifile would not decode it."""
    for subblock in subblocks:
        if not subblock.compression:
            continue
        segment: Any = subblock.read_segment_data(czi)
        raw_size = subblock.stored_size * subblock.pixel_type.dtype.itemsize
        if getattr(segment, "data_size", None) == raw_size and _CODEC_SIGNATURE.match(segment.data(raw=True)):
            raise InputError(
                f"a compressed tile has exactly its raw size of {raw_size} bytes, which czifile cannot decode; "
                "save the file without compression"
            )


def _group_subblocks(
    subblocks: Sequence["CziDirectoryEntryDV"], outer_axes: Sequence[str]
) -> dict[tuple[int, ...], list["CziDirectoryEntryDV"]]:
    """Map the coordinates of each plane along `outer_axes` to the `subblocks` that cover it, in their given order."""
    subblocks_by_plane = defaultdict(list)
    for subblock in subblocks:
        extents = dict(zip(subblock.dims, map(range, subblock.start, subblock.stop), strict=True))
        for coordinates in itertools.product(*(extents.get(axis, range(1)) for axis in outer_axes)):
            subblocks_by_plane[coordinates].append(subblock)
    return subblocks_by_plane


def _get_axis_range(image: "CziImage", axis: str) -> range:
    """Return the coordinates that `image` covers along `axis`, which are only 0 if it has no such axis."""
    if axis not in image.dims:
        return range(1)
    start = image.start[image.dims.index(axis)]
    return range(start, start + image.sizes[axis])


def _select_axis_values[T](values: list[T], image: "CziImage", axis: str) -> list[T]:
    """Select those of the file's `values`, one for each coordinate along `axis`, that `image` covers.

    An exported subset can keep its original coordinates but list only its own values, which are then all returned.
    """
    coordinates = _get_axis_range(image, axis)
    if coordinates.start < 0 or coordinates.stop > len(values):
        return values
    return values[coordinates.start : coordinates.stop]


def _parse_calibration(metadata: Element) -> Calibration:
    """Parse the voxel size, which the XML `metadata` gives in metres."""
    width_um, height_um, z_step_um = (
        convert_to_um(metadata.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value"), "m") for axis in "XYZ"
    )
    return build_calibration(width_um, height_um, z_step_um)


def _read_timestamps(czi: "CziFile") -> list[float]:
    """Read the time of each frame of `czi` in seconds, or an empty list if the times are unknown.

    Some writers store OLE Automation dates, in days, without saying so. Timestamps are taken for such dates if the
    first lies within a day of the acquisition date, which allows for any time zone.
    """
    timestamps = czi.timestamps
    images = list(czi.scenes.values())
    frame_count = max((_get_axis_range(image, "T").stop for image in images), default=0)
    if timestamps is None or not 0 < len(timestamps) <= frame_count:  # Surplus timestamps cannot be assigned.
        return []
    acquisition_date = images[0].datetime
    if acquisition_date is not None:
        acquisition_day = (acquisition_date - _OLE_DATE_EPOCH) / np.timedelta64(1, "D")
        if abs(timestamps[0] - acquisition_day) < 1:
            return (timestamps * _SECONDS_PER_DAY).tolist()
    return timestamps.tolist()
