"""Read NumPy and HDF5 arrays, which have no axis labels and no calibration."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from cytojax.errors import InputError
from cytojax.io.lazy_array import PlaneReader
from cytojax.io.scenes import REAL_DTYPE_KINDS, Scene, build_scene, check_size

_MAX_CHANNEL_AXIS_LENGTH = 4


def read_npy_scenes(path: Path) -> Iterator[Scene]:
    """Yield the array in the `.npy` file at `path` as one scene. Pickled arrays are never loaded."""

    def read_plane(index: tuple[int, ...]) -> np.ndarray:
        return np.array(np.load(path, mmap_mode="r")[index])

    array = np.load(path, mmap_mode="r")
    yield _build_unlabelled_scene(array.shape, array.dtype, read_plane)


def read_hdf5_scenes(path: Path) -> Iterator[Scene]:
    """Yield a scene for each numeric dataset of two or more axes at `path`, except those with external storage."""
    import h5py

    def read_plane(dataset_name: str, index: tuple[int, ...]) -> np.ndarray:
        with h5py.File(path) as file:
            return file[dataset_name][index]

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            node = file[name]
            is_image = isinstance(node, h5py.Dataset) and node.ndim > 1 and node.dtype.kind in REAL_DTYPE_KINDS
            if is_image and not node.external:
                yield _build_unlabelled_scene(node.shape, node.dtype, partial(read_plane, name))


def _build_unlabelled_scene(shape: Sequence[int], dtype: np.dtype, read_plane: PlaneReader) -> Scene:
    """Label the last two axes of `shape` as y and x, unless the last is short enough to hold colours or channels."""
    if len(shape) < 2:
        raise InputError(f"the array has shape {tuple(shape)}; an image needs at least two axes")
    plane_axes = "yx"
    if len(shape) > 2 and shape[-1] <= _MAX_CHANNEL_AXIS_LENGTH:
        check_size(1, shape[-3:-1])
        plane_axes = "yx?" if shape[-1] == 1 else "???"
    outer_ndim = len(shape) - len(plane_axes)
    return build_scene("?" * outer_ndim + plane_axes, shape, dtype, read_plane, outer_ndim=outer_ndim)
