"""Arrays whose pixels stay on disk until they are sliced, and prefetching for sequential reads."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

type ArrayIndex = tuple[Any, ...]
"""An integer or a slice for each axis."""

type PlaneReader = Callable[[tuple[int, ...]], np.ndarray]
"""A function from an index along the outer axes of an array to the plane at that index."""

# A smaller read is faster than its transfer from another thread, and a larger one holds too much memory.
_MIN_PREFETCH_PIXELS = 2**17
_MAX_PREFETCH_PIXELS = 2**25
_PREFETCH_EXECUTOR = ThreadPoolExecutor(max_workers=4, thread_name_prefix="cytojax-reader")


class LazyArray(Protocol):
    """An array that supports NumPy's basic indexing, such as a NumPy, JAX, dask, zarr, tensorstore or HDF5 array."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        ...

    def __getitem__(self, index: Any, /) -> Any:
        """Return the elements that the integers and slices in `index` select."""
        ...


@dataclass(frozen=True)
class PlaneArray:
    """A lazy array that reads one plane at a time."""

    shape: tuple[int, ...]
    """The length of each axis: the outer axes, then those of a plane."""
    dtype: np.dtype
    """The pixel type, to which each plane is cast."""
    outer_ndim: int
    """The number of leading axes that index the planes."""
    read_plane: PlaneReader
    """Reads one plane, with its colours if it has any. The result may have extra axes of length 1."""

    def __getitem__(self, index: Any) -> np.ndarray:
        """Read the pixels that `index` selects, with integers, slices and an ellipsis as in NumPy."""
        index = expand_index(index, len(self.shape))
        output_shape = np.broadcast_to(0, self.shape)[index].shape
        inner_index = index[self.outer_ndim :]
        selections = [range(self.shape[axis])[index[axis]] for axis in range(self.outer_ndim)]
        positions = [selection if isinstance(selection, range) else [selection] for selection in selections]
        plane_indices = list(itertools.product(*positions))
        if len(plane_indices) == 1:  # A single plane needs no copy.
            return self._read_region(plane_indices[0], inner_index).reshape(output_shape)

        output = np.empty(output_shape, self.dtype)
        sliced_shape = [len(selection) for selection in selections if isinstance(selection, range)]
        for output_index, plane_index in zip(np.ndindex(*sliced_shape), plane_indices, strict=True):
            output[output_index] = self._read_region(plane_index, inner_index)
        return output

    def _read_region(self, plane_index: tuple[int, ...], inner_index: ArrayIndex) -> np.ndarray:
        """Read the plane at `plane_index`, and return the part that `inner_index` selects."""
        plane = self.read_plane(plane_index).reshape(self.shape[self.outer_ndim :])
        return plane[inner_index].astype(self.dtype, copy=False)


class Prefetcher:
    """Detects reads of consecutive frames or planes, and starts the next read in a background thread."""

    def __init__(self) -> None:
        self._previous_index: ArrayIndex = ()
        self._pending: tuple[ArrayIndex, Future[np.ndarray]] | None = None

    def read(
        self, read_pixels: Callable[[ArrayIndex], np.ndarray], index: ArrayIndex, lengths: Sequence[int]
    ) -> np.ndarray:
        """Return `read_pixels(index)`, from the prefetched result if there is one for `index`.

        `lengths` has the length of each leading axis along which to prefetch. `read_pixels` is not stored, because a
        bound method of the owner would form a reference cycle that delays the release of prefetched pixels.
        """
        pending_index, future = self._pending or (None, None)
        self._pending = None
        pixels = future.result() if future and pending_index == index else read_pixels(index)
        if _MIN_PREFETCH_PIXELS <= pixels.size <= _MAX_PREFETCH_PIXELS:
            next_index = self._predict_next_index(index, lengths)
            if next_index is not None:
                self._pending = (next_index, _PREFETCH_EXECUTOR.submit(read_pixels, next_index))
        self._previous_index = index
        return pixels

    def _predict_next_index(self, index: ArrayIndex, lengths: Sequence[int]) -> ArrayIndex | None:
        """Return the index after `index` if the previous read was one step before it, and `lengths` allows another."""
        for axis, length in enumerate(lengths):
            position = index[axis]
            has_neighbours = isinstance(position, int) and 0 < position < length - 1
            if has_neighbours and _shift_index(index, axis, -1) == self._previous_index:
                return _shift_index(index, axis, 1)
        return None


def _shift_index(index: ArrayIndex, axis: int, step: int) -> ArrayIndex:
    """Return `index` with `step` added to its integer at `axis`."""
    return (*index[:axis], index[axis] + step, *index[axis + 1 :])


def expand_index(index: Any, ndim: int) -> ArrayIndex:
    """Expand `index` to `ndim` entries, with full slices for an ellipsis or for omitted trailing axes."""
    entries = np.index_exp[index]
    ellipsis_position = entries.index(...) if ... in entries else len(entries)
    leading = entries[:ellipsis_position]
    trailing = entries[ellipsis_position + 1 :]
    full_slices = [slice(None)] * (ndim - len(leading) - len(trailing))
    return (*leading, *full_slices, *trailing)
