"""Read Nikon ND2, Leica LIF and DeltaVision files, each through its own optional library."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from cytojax.io.calibration import build_calibration, convert_to_um
from cytojax.io.options import Calibration
from cytojax.io.scenes import Scene, build_scene

if TYPE_CHECKING:
    from liffile import LifImage, LifImageABC
    from nd2 import ND2File
    from nd2.structures import FrameMetadata


def read_nd2_scenes(path: Path) -> Iterator[Scene]:
    """Yield a scene for each stage position of the Nikon ND2 file at `path`."""
    from nd2 import ND2File

    def read_plane(frame_indices: np.ndarray, index: tuple[int, ...]) -> np.ndarray:
        with ND2File(path) as file:
            return file.read_frame(int(frame_indices[index])).copy()

    with ND2File(path) as file:
        # An ND2 frame holds every channel, and frames are numbered through the acquisition loops. P is the position.
        loop_sizes = {axis: size for axis, size in file.sizes.items() if axis not in "CYXS"}
        all_frame_indices = np.arange(math.prod(loop_sizes.values())).reshape(list(loop_sizes.values()))
        if "P" in loop_sizes:
            frame_indices_by_position = list(np.moveaxis(all_frame_indices, list(loop_sizes).index("P"), 0))
        else:
            frame_indices_by_position = [all_frame_indices]
        outer_axes = [axis for axis in loop_sizes if axis != "P"]
        sizes = {axis: size for axis, size in file.sizes.items() if axis != "P"}
        calibration = _read_nd2_calibration(file)
        channel_names = [channel.channel.name for channel in file.metadata.channels or []]

        for frame_indices in frame_indices_by_position:
            scene = build_scene(
                list(sizes),
                list(sizes.values()),
                file.dtype,
                partial(read_plane, frame_indices),
                outer_ndim=len(outer_axes),
                calibration=calibration,
                channel_names=channel_names,
            )
            yield scene.with_timestamps(_read_nd2_timestamps(file, frame_indices, outer_axes))


def _read_nd2_calibration(file: "ND2File") -> Calibration:
    """Read the voxel size of `file` along the axes that it marks as calibrated."""
    channels = file.metadata.channels
    if not channels:
        return Calibration()
    width_um, height_um, z_step_um = (
        size_um if is_calibrated else None
        for size_um, is_calibrated in zip(file.voxel_size(), channels[0].volume.axesCalibrated, strict=True)
    )
    return build_calibration(width_um, height_um, z_step_um)


def _read_nd2_timestamps(file: "ND2File", frame_indices: np.ndarray, axes: Sequence[str]) -> list[float]:
    """Read the time in seconds of the first frame of each time point. `axes` names the axes of `frame_indices`."""
    if "T" not in axes or file.is_legacy:
        return []
    first_frames = frame_indices[tuple(slice(None) if axis == "T" else 0 for axis in axes)]
    metadata = (cast("FrameMetadata", file.frame_metadata(index)) for index in first_frames.tolist())
    return [frame.channels[0].time.relativeTimeMs / 1000 for frame in metadata]


def read_lif_scenes(path: Path) -> Iterator[Scene]:
    """Yield a scene for each image of the Leica LIF file at `path`, and for each tile of a mosaic."""
    from liffile import LifFile

    def read_plane(image_index: int, outer_axes: list[str], tile: dict[str, int], index: tuple[int, ...]) -> np.ndarray:
        with LifFile(path) as file:
            image = cast("LifImage", file.images[image_index])
            coordinates = dict(zip(outer_axes, index, strict=True)) | tile
            return image.frame(out=None, **coordinates)

    with LifFile(path) as file:
        for image_index, image in enumerate(file.images):
            axes = [axis for axis in image.dims if axis != "M"]  # M indexes the tiles of a mosaic.
            outer_axes = [axis for axis in axes if axis not in image.frames.frame_dims]
            tiles = [{"M": tile_index} for tile_index in range(image.sizes["M"])] if "M" in image.sizes else [{}]
            calibration = _read_lif_calibration(image)
            error_message = ""
            if not {"Y", "X"} <= set(axes):
                error_message = (
                    f"the image {image.name} has no Y axis, only {', '.join(axes)}; choose another with --scene"
                )
            for tile in tiles:
                yield build_scene(
                    axes,
                    [image.sizes[axis] for axis in axes],
                    image.dtype,
                    partial(read_plane, image_index, outer_axes, tile),
                    outer_ndim=len(outer_axes),
                    calibration=calibration,
                    error_message=error_message,
                )


def _read_lif_calibration(image: "LifImageABC") -> Calibration:
    """Derive the calibration from the first two coordinates of each axis of `image`, in metres and seconds."""
    steps = {
        axis: abs(float(coordinates[1] - coordinates[0]))
        for axis, coordinates in image.coords.items()
        if axis in "XYZT" and len(coordinates) > 1
    }
    width_um, height_um, z_step_um = (convert_to_um(steps.get(axis), "m") for axis in "XYZ")
    return build_calibration(width_um, height_um, z_step_um, steps.get("T"))


def read_deltavision_scenes(path: Path) -> Iterator[Scene]:
    """Yield the DeltaVision file at `path` as one scene."""
    from mrc import DVFile

    def read_plane(index: tuple[int, ...]) -> np.ndarray:
        with DVFile(path) as file:
            return np.array(file.data[index])

    with DVFile(path) as file:
        axes = list(file.sizes)
        shape = list(file.sizes.values())
        outer_ndim = len(axes) - 2
        timestamps_s = []
        if file.ext_hdr:
            plane_stride = math.prod(shape[axes.index("T") + 1 : outer_ndim])
            plane_indices = [frame_index * plane_stride for frame_index in range(file.sizes["T"])]
            timestamps_s = [file.ext_hdr.frame(index).timeStampSeconds for index in plane_indices]
        calibration = build_calibration(file.voxel_size.x, file.voxel_size.y, file.voxel_size.z)
        scene = build_scene(axes, shape, file.dtype, read_plane, outer_ndim=outer_ndim, calibration=calibration)
    yield scene.with_timestamps(timestamps_s)
