"""Labelled images: their validation, and their conversion to a training set in memory or in a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cytojax.assays.axons.dataset import TrainingSet, select_anchors
from cytojax.assays.axons.kernels import normalise_intensity
from cytojax.assays.axons.labels import AXON, BACKGROUND, IGNORE, TARGET_SCALE, UNION, encode_targets
from cytojax.assays.axons.model import Segmenter
from cytojax.assays.axons.preprocessing import compute_grey_range, compute_scale
from cytojax.errors import InputError, prefix_errors
from cytojax.runtime import storage
from cytojax.runtime.array_store import StoredArrays, write_array
from cytojax.runtime.devices import run_on_first_host
from cytojax.runtime.progress import track_progress
from cytojax.runtime.tiling import resample_region, scale_shape


@dataclass(frozen=True, kw_only=True)
class Example:
    """An image for training or scoring the segmentation network."""

    image: np.ndarray
    """`(y, x)` or `(y, x, 3)` pixels in any unit."""
    labels: np.ndarray | None = None
    """`(y, x)`: 0 background, 1 axon, 2 swelling, 3 fragment, `UNION` or `IGNORE`. Optional with a teacher."""
    name: str = ""
    """Its name in messages and in the model's card."""
    subject: str = ""
    """Its animal or culture, whose images stay on one side of every split."""
    pixel_size_um: float | None = None
    """If it is known, the image is resized to the model's pixel size."""


class ExampleStatistics(NamedTuple):
    """What is kept of an example after its validation, so that the set need not fit in memory."""

    pixel_count: int
    channel_count: int
    pixel_size_um: float | None
    label_areas: np.ndarray
    """`(5,)` pixel counts of each class and of `UNION`."""
    label_digest: str


def inspect_example(example: Example, *, require_labels: bool) -> ExampleStatistics:
    """Return the statistics of `example`, or raise `InputError` if its image or labels are invalid."""
    image = np.atleast_3d(example.image)
    labels = example.labels
    if image.ndim != 3 or image.shape[2] not in (1, 3):
        raise InputError(f"expected (y, x) or (y, x, 3) pixels, not shape {image.shape}")
    height, width, channel_count = image.shape
    label_areas = np.zeros(UNION + 1, int)
    if labels is not None:
        if labels.shape != (height, width):
            raise InputError(f"the image has shape {(height, width)}, but its labels have shape {labels.shape}")
        is_valid = np.isin(labels, [*range(UNION + 1), IGNORE])
        if not is_valid.all():
            raise InputError(f"labels must be 0 to 3, UNION ({UNION}) or IGNORE ({IGNORE}), not {labels[~is_valid][0]}")
        label_areas[:] = [np.count_nonzero(labels == value) for value in range(UNION + 1)]
    elif require_labels:
        raise InputError("it has no labels, which only a teacher can replace")
    label_digest = storage.compute_digest(labels)
    return ExampleStatistics(height * width, channel_count, example.pixel_size_um, label_areas, label_digest)


@dataclass(frozen=True, kw_only=True)
class ExampleConverter:
    """Converts examples to normalised images and soft targets at the model's pixel size."""

    pixel_size_um: float | None
    """The model's pixel size, if it is known."""
    teacher: Segmenter | None
    """The model whose probabilities are the targets of unlabelled pixels."""
    class_prior: Segmenter | None
    """The model whose probabilities divide the target of each `UNION` pixel between the foreground classes."""

    def compute_digest(self, data_digest: str) -> str:
        """Return a digest of the converted arrays of the examples that have `data_digest`."""
        model_digests = [model.fingerprint if model else None for model in (self.teacher, self.class_prior)]
        return storage.compute_digest(repr((data_digest, self.pixel_size_um, model_digests)))

    def convert_example(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(y, x, channels)` float16 image and the `(y, x, 5)` uint8 targets of `example`."""
        image = np.atleast_3d(example.image)
        with prefix_errors(example.name):
            shape = scale_shape(image.shape, compute_scale(example.pixel_size_um, self.pixel_size_um))
            targets = self._build_targets(example)
        image = normalise_intensity(image.astype(np.float32), *compute_grey_range(image))
        region = slice(0, shape[0]), slice(0, shape[1])
        image = resample_region(image.__getitem__, image.shape, shape, region)
        targets = resample_region(targets.__getitem__, targets.shape, shape, region)
        if targets.dtype != np.uint8:
            targets = np.rint(targets).astype(np.uint8)
        return image.astype(np.float16), targets

    def _build_targets(self, example: Example) -> np.ndarray:
        labels = np.full(example.image.shape[:2], IGNORE, np.uint8) if example.labels is None else example.labels
        targets = encode_targets(labels)
        if self.teacher is not None:
            for region, prediction in self.teacher.tiles(example.image, pixel_size_um=example.pixel_size_um):
                soft_targets = _encode_probabilities(prediction.probabilities)
                if not self.teacher.tells_classes_apart:  # It predicts all foreground as axon.
                    soft_targets[..., [AXON, UNION]] = soft_targets[..., [UNION, AXON]]
                np.copyto(targets[region], soft_targets, where=(labels[region] == IGNORE)[..., None])
        if self.class_prior is not None:
            for region, prediction in self.class_prior.tiles(example.image, pixel_size_um=example.pixel_size_um):
                soft_targets = _encode_probabilities(_compute_foreground_conditional(prediction.probabilities))
                np.copyto(targets[region], soft_targets, where=(labels[region] == UNION)[..., None])
        return targets


def _compute_foreground_conditional(probabilities: np.ndarray) -> np.ndarray:
    """Return the `(y, x, 4)` class `probabilities`, given that each pixel is foreground."""
    conditional = np.maximum(probabilities, np.finfo(np.float32).tiny)  # All three may have underflowed to 0.
    conditional[..., BACKGROUND] = 0
    return conditional / conditional.sum(axis=-1, keepdims=True)


def _encode_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return the `(y, x, 4)` class `probabilities` as `(y, x, 5)` uint8 targets, with 0 for `UNION`."""
    return np.rint(TARGET_SCALE * np.pad(probabilities, ((0, 0), (0, 0), (0, 1)))).astype(np.uint8)


def build_memory_set(examples: Sequence[Example], converter: ExampleConverter) -> TrainingSet:
    """Convert all `examples`, and keep them in memory."""
    indices = track_progress(range(len(examples)), "Converting")
    images, targets = zip(*(converter.convert_example(examples[index]) for index in indices), strict=True)
    anchors = [select_anchors(index, image_targets) for index, image_targets in enumerate(targets)]
    return TrainingSet(images, targets, np.concatenate(anchors))


def build_stored_set(examples: Sequence[Example], converter: ExampleConverter, store_uri: str) -> TrainingSet:
    """Convert `examples` one at a time into `store_uri` on the first host, unless it is complete, and open it."""
    completion_marker = storage.resolve_path(store_uri) / "complete"
    indices = range(len(examples))
    image_names = [f"images/{index}" for index in indices]
    target_names = [f"targets/{index}" for index in indices]
    anchors_name = "anchors"

    def fill_store() -> None:
        if completion_marker.exists():
            return
        anchors = []
        for index in track_progress(indices, "Converting"):
            image, targets = converter.convert_example(examples[index])
            write_array(store_uri, image_names[index], image)
            write_array(store_uri, target_names[index], targets)
            anchors.append(select_anchors(index, targets))
        write_array(store_uri, anchors_name, np.concatenate(anchors)[..., None])
        storage.write_text(completion_marker, "")

    run_on_first_host(fill_store)
    stored_anchors = np.asarray(StoredArrays(store_uri, [anchors_name])[0])[..., 0]
    return TrainingSet(StoredArrays(store_uri, image_names), StoredArrays(store_uri, target_names), stored_anchors)
