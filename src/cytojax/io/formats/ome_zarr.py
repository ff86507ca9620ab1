"""Read OME-Zarr 0.4 (Zarr 2) and 0.5 (Zarr 3) through tensorstore."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cytojax.errors import InputError
from cytojax.io.calibration import build_calibration, convert_to_seconds, convert_to_um
from cytojax.io.options import Calibration
from cytojax.io.scenes import Scene, build_scene


def read_zarr_scenes(path: Path) -> Iterator[Scene]:
    """Yield the image at `path`, or each series of a converted file or field of a plate, at full resolution."""
    if (path / "zarr.json").exists():
        driver = "zarr3"
        metadata = json.loads((path / "zarr.json").read_bytes()).get("attributes", {}).get("ome", {})
    else:
        driver = "zarr"
        metadata = json.loads((path / ".zattrs").read_bytes())

    if "multiscales" in metadata:
        yield _open_image(path, metadata, driver)
        return
    for name in _list_child_groups(path, metadata):
        yield from read_zarr_scenes(_resolve_child(path, name))


def _list_child_groups(group: Path, metadata: dict[str, Any]) -> list[str]:
    """List the wells or fields that `metadata` names, or else the numbered series in `group`."""
    wells = metadata.get("plate", {}).get("wells", [])
    fields = metadata.get("well", {}).get("images", [])
    if wells or fields:
        return [child["path"] for child in wells + fields]
    return sorted((child.name for child in group.iterdir() if child.name.isdecimal()), key=int)


def _open_image(group: Path, metadata: dict[str, Any], driver: str) -> Scene:
    """Open the first resolution level of the image in `group` with the tensorstore `driver`."""
    import tensorstore as ts

    multiscale = metadata["multiscales"][0]
    level = multiscale["datasets"][0]
    kvstore = {"driver": "file", "path": f"{_resolve_child(group, level['path'])}/"}
    array = ts.open({"driver": driver, "kvstore": kvstore}, read=True).result()
    return build_scene(
        [axis["name"] for axis in multiscale["axes"]],
        array.shape,
        array.dtype.numpy_dtype,
        lambda index: array[index].read().result(),
        outer_ndim=len(multiscale["axes"]) - 2,
        calibration=_parse_calibration(multiscale, level),
        channel_names=[channel.get("label", "") for channel in metadata.get("omero", {}).get("channels", [])],
    )


def _parse_calibration(multiscale: dict[str, Any], level: dict[str, Any]) -> Calibration:
    """Multiply the scales of `level` and `multiscale`. An axis without a unit stays uncalibrated."""
    transforms = level.get("coordinateTransformations", []) + multiscale.get("coordinateTransformations", [])
    scales = np.prod([transform["scale"] for transform in transforms if "scale" in transform], axis=0).tolist()
    steps = {
        axis["name"].lower(): (scale, axis.get("unit")) for axis, scale in zip(multiscale["axes"], scales, strict=True)
    }
    width_um, height_um, z_step_um = (convert_to_um(*steps[axis]) if axis in steps else None for axis in "xyz")
    frame_interval_s = convert_to_seconds(*steps["t"]) if "t" in steps else None
    return build_calibration(width_um, height_um, z_step_um, frame_interval_s)


def _resolve_child(group: Path, name: str) -> Path:
    """Resolve `name` relative to `group`, and reject a path that leaves it."""
    path = (group / name).resolve()
    if group.resolve() not in path.parents:
        raise InputError(f"the metadata refers to the path {name}, which is outside the group {group.name}")
    return path
