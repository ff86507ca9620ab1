"""Write an image stack, such as a label image, one plane at a time and with its calibration."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cytojax.io.options import Calibration
from cytojax.io.outputs import write_atomically

SUFFIXES = {"tiff": ".ome.tif", "zarr": ".ome.zarr"}
"""The file suffix of each `LabelFormat`."""

_MAX_CLASSIC_TIFF_BYTES = 2**32
_MICROMETRES_PER_CENTIMETRE = 1e4
_MAX_CHUNK_SIZE_PX = 2048


class _StackMetadata(NamedTuple):
    """The arguments of `write_stack` that describe the array, and the pixel type of its first plane."""

    shape: tuple[int, ...]
    dtype: np.dtype
    calibration: Calibration
    channel_names: Sequence[str]


def write_stack(
    path: Path,
    planes: Iterable[np.ndarray],
    shape: tuple[int, ...],
    calibration: Calibration,
    channels: Sequence[str] = (),
) -> None:
    """Write a compressed image stack atomically.

    Args:
        path: The destination. The format is OME-Zarr 0.5 if its suffix is `.zarr`, and otherwise OME-TIFF.
        planes: The `(y, x)` planes in row-major order, all of one dtype. They are consumed one at a time.
        shape: `(t, z, y, x)`, or `(t, c, z, y, x)` with `channels`.
        calibration: The scale to store. Unknown values are omitted.
        channels: The name of each channel.
    """
    planes = iter(planes)
    first_plane = next(planes)
    metadata = _StackMetadata(shape, first_plane.dtype, calibration, channels)
    write_planes = _write_zarr if path.suffix == ".zarr" else _write_tiff
    with write_atomically(path) as temporary_path:
        write_planes(temporary_path, itertools.chain([first_plane], planes), metadata)


def _write_tiff(path: Path, planes: Iterator[np.ndarray], metadata: _StackMetadata) -> None:
    """Write `planes` to `path` as OME-TIFF, with the pixel size also in the resolution tags."""
    import tifffile

    calibration = metadata.calibration
    ome: dict[str, Any] = {"axes": "TZYX"}
    if metadata.channel_names:
        ome = {"axes": "TCZYX", "Channel": {"Name": list(metadata.channel_names)}}
    scales = {
        "PhysicalSizeX": calibration.pixel_size_um,
        "PhysicalSizeY": calibration.pixel_size_um,
        "PhysicalSizeZ": calibration.z_step_um,
        "TimeIncrement": calibration.frame_interval_s,
    }
    ome |= {name: scale for name, scale in scales.items() if scale is not None}
    resolution = None
    if calibration.pixel_size_um is not None:
        pixels_per_cm = _MICROMETRES_PER_CENTIMETRE / calibration.pixel_size_um
        resolution = (pixels_per_cm, pixels_per_cm)
    tifffile.imwrite(
        path,
        planes,
        shape=metadata.shape,
        dtype=metadata.dtype,
        kind="ome",
        bigtiff=math.prod(metadata.shape) * metadata.dtype.itemsize > _MAX_CLASSIC_TIFF_BYTES,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        resolution=resolution,
        resolutionunit="centimeter" if resolution else None,
        metadata=ome,
    )


def _write_zarr(path: Path, planes: Iterator[np.ndarray], metadata: _StackMetadata) -> None:
    """Write `planes` to `path` as OME-Zarr 0.5, with one resolution level."""
    import tensorstore as ts

    axes = "tczyx" if metadata.channel_names else "tzyx"
    outer_shape = metadata.shape[:-2]
    chunk_shape = [1] * len(outer_shape) + [min(size, _MAX_CHUNK_SIZE_PX) for size in metadata.shape[-2:]]
    array = ts.open(
        {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": str(path.absolute() / "0")},
            "metadata": {"codecs": [{"name": "zstd"}], "dimension_names": list(axes)},
        },
        create=True,
        dtype=ts.dtype(metadata.dtype.name),
        shape=metadata.shape,
        chunk_layout=ts.ChunkLayout(chunk_shape=chunk_shape),
    ).result()
    for index, plane in zip(np.ndindex(outer_shape), planes, strict=True):
        array[index].write(plane).result()

    multiscale = _build_multiscale(axes, metadata.calibration)
    attributes: dict[str, Any] = {"ome": {"version": "0.5", "multiscales": [multiscale]}}
    if metadata.channel_names:
        attributes["channel_names"] = list(metadata.channel_names)
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (path / "zarr.json").write_text(json.dumps(group), encoding="utf-8")


def _build_multiscale(axes: str, calibration: Calibration) -> dict[str, Any]:
    """Build the OME-Zarr metadata for `axes`. The format requires a scale, so an unknown one is 1 without a unit."""
    specifications = {
        "t": ("time", "second", calibration.frame_interval_s),
        "c": ("channel", None, None),
        "z": ("space", "micrometer", calibration.z_step_um),
        "y": ("space", "micrometer", calibration.pixel_size_um),
        "x": ("space", "micrometer", calibration.pixel_size_um),
    }
    axis_entries = []
    scales = []
    for name in axes:
        axis_type, unit, scale = specifications[name]
        entry: dict[str, Any] = {"name": name, "type": axis_type}
        if scale is not None:
            entry["unit"] = unit
        axis_entries.append(entry)
        scales.append(scale or 1)
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scales}]}
    return {"axes": axis_entries, "datasets": [level]}
