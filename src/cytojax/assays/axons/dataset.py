"""Sample training crops and validation tiles from converted images, in memory or in a store."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cytojax.assays.axons.kernels import standardise_intensity
from cytojax.assays.axons.labels import AXON, TARGET_SCALE, UNION
from cytojax.assays.axons.settings import Preset
from cytojax.assays.axons.task import compute_source_px

_ANCHORED_FRACTION = 0.4  # Uniform crops would rarely show fragments, which are a quarter of a percent of the pixels.
_MIN_ANCHOR_STRIDE = 64
_TARGET_ANCHORS_PER_CLASS = 128
_MAX_VALIDATION_TILE_PX = 512


def select_anchors(image_index: int, targets: np.ndarray) -> np.ndarray:
    """Return rows of `image_index`, label, `y` and `x` for an even subsample of each foreground label in `targets`."""
    parts = []
    for label in range(AXON, UNION + 1):
        coordinates = np.argwhere(targets[..., label] > TARGET_SCALE // 2)
        coordinates = coordinates[:: max(_MIN_ANCHOR_STRIDE, len(coordinates) // _TARGET_ANCHORS_PER_CLASS)]
        parts.append(np.column_stack([np.tile([image_index, label], (len(coordinates), 1)), coordinates]))
    return np.concatenate(parts)


@dataclass(frozen=True)
class TrainingSet:
    """Images and targets at the model's pixel size. The arrays may be lazy."""

    images: Sequence[Any]
    """`(y, x, channels)` pixels, normalised to about 0 to 1."""
    targets: Sequence[Any]
    """`(y, x, 5)` uint8 targets."""
    anchors: np.ndarray
    """The `select_anchors` of all images: the foreground pixels on which crops may be centred."""

    @functools.cached_property
    def shapes(self) -> np.ndarray:
        """`(images, 2)` heights and widths."""
        return np.array([targets.shape[:2] for targets in self.targets])

    def read_square(
        self, index: int, corner: Iterable[int], side_px: int, channel_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the image and targets of the square whose top left is `corner`, in the image at `index`.

        Beyond the border, the image is reflected and the targets are 0, so that those pixels are ignored.
        """
        region = []
        padding = []
        for start, length in zip(corner, self.shapes[index], strict=True):
            span = slice(max(start, 0), min(start + side_px, length))
            region.append(span)
            padding.append((span.start - start, start + side_px - span.stop))
        padding.append((0, 0))
        image = np.pad(np.asarray(self.images[index][tuple(region)]), padding, "reflect").astype(np.float32)
        targets = np.pad(np.asarray(self.targets[index][tuple(region)]), padding)
        return np.broadcast_to(image, (side_px, side_px, channel_count)), targets


class CropSampler:
    """A `BatchSource` of the squares from which the crops of `preset` are warped, from the images at `indices`.

    Every pixel is equally likely to be a centre. With a balanced preset, some are instead near a random class's pixel.
    """

    def __init__(self, dataset: TrainingSet, indices: Sequence[int], preset: Preset, channel_count: int) -> None:
        self._dataset = dataset
        self._indices = indices
        self._preset = preset
        self._channel_count = channel_count
        areas = dataset.shapes[indices].prod(axis=1)
        self._cumulative_probabilities = np.cumsum(areas) / areas.sum()
        image_indices, labels, _, _ = dataset.anchors.T
        is_usable = np.isin(image_indices, indices) & preset.is_balanced
        self._anchors_by_label = [
            dataset.anchors[is_usable & (labels == label)] for label in np.unique(labels[is_usable])
        ]

    def __call__(self, rng: np.random.Generator, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        images, targets = zip(*(self._sample_square(rng) for _ in range(batch_size)), strict=True)
        return np.stack(images), np.stack(targets)

    def _sample_square(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        crop_px = self._preset.crop_px
        if self._anchors_by_label and rng.random() < _ANCHORED_FRACTION:
            index, _, y, x = rng.choice(self._anchors_by_label[rng.integers(len(self._anchors_by_label))])
            centre = np.array([y, x]) + rng.integers(-crop_px // 3, crop_px // 3 + 1, 2)
        else:
            index = self._indices[int(np.searchsorted(self._cumulative_probabilities, rng.random()))]
            centre = rng.integers(self._dataset.shapes[index])
        last_pixel = self._dataset.shapes[index] - 1
        margin = np.minimum(crop_px // 4, last_pixel // 2)
        source_px = compute_source_px(self._preset)
        corner = centre.clip(margin, last_pixel - margin) - source_px // 2
        return self._dataset.read_square(index, corner, source_px, self._channel_count)


class ValidationTiles(Sequence[tuple[np.ndarray, np.ndarray]]):
    """Standardised squares, with their targets, that cover the images at `indices` once. They are read on access."""

    def __init__(self, dataset: TrainingSet, indices: Sequence[int], preset: Preset, channel_count: int) -> None:
        self._dataset = dataset
        self._channel_count = channel_count
        self._side_px = min(2 * preset.crop_px, _MAX_VALIDATION_TILE_PX)
        self._locations = [
            (index, (row * self._side_px, column * self._side_px))
            for index in indices
            for row, column in np.ndindex(*(math.ceil(length / self._side_px) for length in dataset.shapes[index]))
        ]

    def __len__(self) -> int:
        return len(self._locations)

    def __getitem__(self, index: Any) -> Any:
        image_index, corner = self._locations[index]
        image, targets = self._dataset.read_square(image_index, corner, self._side_px, self._channel_count)
        return standardise_intensity(image), targets
