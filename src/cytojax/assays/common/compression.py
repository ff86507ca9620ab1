"""Label images compressed to a few kilobytes each, so that a measurement can hold those of a full movie."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


def compress_labels(labels: np.ndarray) -> np.ndarray:
    """Return the zlib-compressed bytes of the uint8 array `labels`, as a 1-D array."""
    return np.frombuffer(zlib.compress(np.ascontiguousarray(labels).data, 1), np.uint8)


def decompress_labels(compressed: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the read-only uint8 array of `shape` from which `compress_labels` made `compressed`."""
    return np.frombuffer(zlib.decompress(compressed.data), np.uint8).reshape(shape)


@dataclass(frozen=True)
class CompressedLabels:
    """A sequence of uint8 label images of one shape, each compressed separately."""

    data: np.ndarray
    """The concatenated bytes of all images."""
    offsets: np.ndarray
    """`(images + 1,)` boundaries of the images in `data`."""
    shape: tuple[int, ...]
    """The shape of each image."""

    @classmethod
    def from_parts(cls, parts: Sequence[np.ndarray], shape: Sequence[int]) -> Self:
        """Collect `parts`, each from `compress_labels` of an image of `shape`. There may be none."""
        offsets = np.cumsum([0, *map(len, parts)])
        return cls(np.concatenate([np.zeros(0, np.uint8), *parts]), offsets, tuple(map(int, shape)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        return decompress_labels(self.data[self.offsets[index] : self.offsets[index + 1]], self.shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))
