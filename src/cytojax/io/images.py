"""Open an image file, or a directory of numbered files, as a recording. Pixels are read only when they are sliced."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from cytojax.errors import InputError, prefix_errors
from cytojax.io.formats import arrays, czi, media, ome_zarr, tiff, vendors
from cytojax.io.formats.diagnostics import convert_decoder_errors, suppress_decoder_logs
from cytojax.io.lazy_array import PlaneArray
from cytojax.io.scenes import Scene


class _Reader(NamedTuple):
    """The reader of a format whose scenes are all in one file or store."""

    read_scenes: Callable[[Path], Iterator[Scene]]
    """Parses the headers at a path."""
    extra: str = ""
    """The package extra that installs the format's library, if that is optional."""


_READERS = {
    **dict.fromkeys([".png", ".jpg", ".jpeg"], _Reader(media.read_bitmap_scenes)),
    **dict.fromkeys([".avi", ".mov", ".mp4", ".mkv"], _Reader(media.read_video_scenes, "video")),
    **dict.fromkeys([".h5", ".hdf5"], _Reader(arrays.read_hdf5_scenes, "hdf5")),
    **dict.fromkeys([".dv", ".r3d"], _Reader(vendors.read_deltavision_scenes, "dv")),
    ".czi": _Reader(czi.read_czi_scenes, "czi"),
    ".nd2": _Reader(vendors.read_nd2_scenes, "nd2"),
    ".lif": _Reader(vendors.read_lif_scenes, "lif"),
    ".npy": _Reader(arrays.read_npy_scenes),
    ".zarr": _Reader(ome_zarr.read_zarr_scenes),
}
SUFFIXES = (*tiff.SUFFIXES, *_READERS)
"""The lower-case suffixes of the supported image formats."""


@dataclass(frozen=True)
class Recording:
    """The scenes of one input, and the files that store them."""

    files: list[Path]
    """Every file that holds pixels or metadata. For an OME-TIFF, the file with the metadata comes first."""
    scenes: list[Scene]
    """Every scene, including those that cannot be measured."""

    def get_scene(self, index: int) -> Scene:
        """Return a scene after checking that it can be measured.

        Args:
            index: The index of the scene, from 0.

        Returns:
            The scene.

        Raises:
            InputError: If `index` is out of range, or the scene cannot be measured.
        """
        if not 0 <= index < len(self.scenes):
            raise InputError(f"the file has no scene {index}; give a --scene from 0 to {len(self.scenes) - 1}")
        scene = self.scenes[index]
        if scene.error_message:
            raise InputError(scene.error_message)
        return scene


def is_image_directory(path: Path) -> bool:
    """Test whether a path is a directory of images.

    Args:
        path: The path to test.

    Returns:
        True for any directory except an OME-Zarr store, which is a single image.
    """
    return path.is_dir() and path.suffix.lower() != ".zarr"


def list_images(directory: Path) -> list[Path]:
    """List the images in a directory, without hidden files, unsupported types and subdirectories.

    Args:
        directory: The directory to list.

    Returns:
        The paths, in natural order of their stems.
    """
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not is_image_directory(path)
    ]
    return natsorted(paths, key=lambda path: path.stem)


def normalise_stem(path: Path) -> str:
    """Return the name by which `path` is matched to its labels: in lower case, without `.ome` or the suffix."""
    return path.stem.casefold().removesuffix(".ome")


def open_recording(path: Path) -> Recording:
    """Read the headers of an input.

    Args:
        path: An image file, an OME-Zarr store, or a directory whose numbered files are one recording.

    Returns:
        The recording. It holds no pixels and no open file.

    Raises:
        InputError: If the input is missing, unsupported or corrupt. The caller adds `path` to the message.
    """
    with suppress_decoder_logs(), convert_decoder_errors():
        recording = _open_directory(path) if is_image_directory(path) else _open_file(path)
    return Recording(recording.files, [_clear_unused_steps(scene) for scene in recording.scenes])


def _clear_unused_steps(scene: Scene) -> Scene:
    """Clear the z step or frame interval if `scene` lacks that axis, because writers store a placeholder of 1."""
    if "?" in scene.axes:
        return scene
    calibration = scene.calibration
    if "z" not in scene.axes:
        calibration = dataclasses.replace(calibration, z_step_um=None)
    if "t" not in scene.axes:
        calibration = dataclasses.replace(calibration, frame_interval_s=None)
    return dataclasses.replace(scene, calibration=calibration)


def _open_file(path: Path) -> Recording:
    """Open `path` with the reader for its suffix."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError("there is no such file")
    if suffix not in SUFFIXES:
        raise InputError(f"the file type {suffix!r} is not supported; expected one of {', '.join(SUFFIXES)}")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError("the file is empty")
    if suffix in tiff.SUFFIXES:
        return Recording(*tiff.open_tiff(path))

    reader = _READERS[suffix]
    try:
        scenes = list(reader.read_scenes(path))
    except ModuleNotFoundError as error:
        raise InputError(
            f"reading {suffix} files requires the package {error.name}; "
            f'in the cytojax source directory, run: pip install ".[{reader.extra}]"'
        ) from error
    if not scenes:
        raise InputError("the file contains no image")
    files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
    return Recording(files, scenes)


def _open_directory(directory: Path) -> Recording:
    """Open the numbered files of `directory` as one scene, whose first axis indexes the files."""
    files = list_images(directory)
    if not files:
        raise InputError("the directory contains no image of a supported type")
    _check_numbering(files)
    scenes = []
    for file in files:
        with prefix_errors(file.name), convert_decoder_errors():
            recording = _open_file(file)
        if set(files) <= set(recording.files):  # A multi-file OME-TIFF already spans the directory.
            return recording
        scenes.append(recording.get_scene(0))
        if len(recording.scenes) > 1:
            raise InputError(f"{file.name} has {len(recording.scenes)} scenes; each file of a stack must have one")
        if not _can_stack_scenes(scenes[0], scenes[-1]):
            raise InputError(
                f"{file.name} ({_describe_scene(scenes[-1])}) differs from {files[0].name} "
                f"({_describe_scene(scenes[0])}); the files of a stack must have the same size and pixel type"
            )
    return Recording(files, [_stack_scenes(scenes)])


def _is_stack(scene: Scene) -> bool:
    """Return whether the first axis of `scene` is time, depth or unlabelled."""
    return scene.axes[0] in "?tz"


def _can_stack_scenes(first: Scene, other: Scene) -> bool:
    """Return whether `first` and `other` have the same axes, pixel type and shape, except for a stack's length."""
    compared_axes = slice(1, None) if _is_stack(first) else slice(None)
    has_same_shape = first.shape[compared_axes] == other.shape[compared_axes]
    return first.axes == other.axes and first.dtype == other.dtype and has_same_shape


def _describe_scene(scene: Scene) -> str:
    """Format the axes, shape and pixel type of `scene` for an error message."""
    return f"{scene.axes} of shape {scene.shape}, {scene.dtype}"


def _stack_scenes(scenes: Sequence[Scene]) -> Scene:
    """Stack `scenes` along a new, unlabelled first axis, with the calibration and channel names of the first."""

    def read_plane(index: tuple[int, ...]) -> np.ndarray:
        return scenes[index[0]].pixels[index[1:]]

    first = scenes[0]
    longest = max(scenes, key=lambda scene: scene.shape).pixels
    pixels = PlaneArray((len(scenes), *longest.shape), longest.dtype, 1 + longest.outer_ndim, read_plane)
    file_lengths = tuple(scene.shape[0] for scene in scenes) if _is_stack(first) else ()
    return dataclasses.replace(first, axes="?" + first.axes, pixels=pixels, frame_times_s=(), file_lengths=file_lengths)


def _check_numbering(files: Sequence[Path]) -> None:
    """Check that the names of `files` differ only in increasing numbers, the first of which has a constant step."""
    if len(files) == 1:
        return
    name_patterns = {re.sub(r"\d+", "0", file.stem) for file in files}
    numbers_by_file = [map(int, re.findall(r"\d+", file.stem)) for file in files]
    steps = [np.diff(numbers) for numbers in zip(*numbers_by_file, strict=False) if len(set(numbers)) > 1]
    if len(name_patterns) > 1 or not steps or np.min(steps) <= 0:
        raise InputError(
            f"the files {files[0].name} to {files[-1].name} are not one numbered series; "
            "their names must differ only in increasing numbers"
        )
    gap_indices = np.flatnonzero(steps[0] > steps[0].min())
    if gap_indices.size:
        index = int(gap_indices[0])
        raise InputError(f"a file is missing between {files[index].name} and {files[index + 1].name}")
