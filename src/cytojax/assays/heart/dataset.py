"""Sparsely labelled recordings, and the batches and validation frames that training takes from them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from cytojax.assays.heart.preprocessing import FrameReader, PreprocessedRecording, Recording, pad_to_input_size
from cytojax.assays.heart.settings import CLASSES
from cytojax.errors import InputError
from cytojax.stats.metrics import IGNORE
from cytojax.train.loop import BatchSource

_MAX_VALIDATION_FRAMES = 512


@dataclass(frozen=True, kw_only=True)
class Example:
    """A recording of which some frames are labelled."""

    recording: Recording
    """`(t, z, y, x)` or `(t, y, x)` raw intensities, or a list with a `(t, y, x)` movie for each plane."""
    labels: Mapping[tuple[int, int], np.ndarray]
    """The `(y, x)` labels of each labelled frame, by `(t, z)`: 0 background, 1 atrium, 2 ventricle or 255 to ignore."""
    name: str = ""
    """Its name in messages and in the model's card."""
    subject: str = ""
    """Its embryo, whose recordings stay on one side of every split."""


class LabelledFrames(NamedTuple):
    """Labelled frames, cropped, normalised and padded for the network."""

    frames: np.ndarray
    """`(n, 160, 160)` intensities from about 0 to 1."""
    labels: np.ndarray
    """`(n, 160, 160)` uint8 labels, with `IGNORE` in the padding."""

    def count_class_pixels(self) -> np.ndarray:
        """Return the number of pixels of each of `CLASSES`."""
        return np.bincount(self.labels.ravel(), minlength=len(CLASSES))[: len(CLASSES)]


def extract_labelled_frames(example: Example) -> LabelledFrames:
    """Validate `example`, and return its labelled frames, as float16 to halve their memory."""
    preprocessed = PreprocessedRecording(example.recording)
    _validate_labels(example.labels, preprocessed.reader)
    frames = np.concatenate([preprocessed.read_frames(z, [t]) for t, z in example.labels]).astype(np.float16)
    crop_box = preprocessed.crop_box
    labels = [
        crop_box.crop_frame(image.astype(np.uint8), Image.Resampling.NEAREST) for image in example.labels.values()
    ]
    return LabelledFrames(
        pad_to_input_size(frames, mode="edge"), pad_to_input_size(np.stack(labels), constant_values=IGNORE)
    )


def build_batch_source(examples: Iterable[LabelledFrames]) -> BatchSource:
    """Return a function that samples frames uniformly, with replacement, from all `examples`."""
    pairs = _list_frame_pairs(examples)

    def sample_batch(rng: np.random.Generator, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        return _stack_frame_pairs([pairs[index] for index in rng.integers(len(pairs), size=batch_size)])

    return sample_batch


def select_validation_frames(examples: Iterable[LabelledFrames]) -> tuple[np.ndarray, np.ndarray]:
    """Return at most 512 evenly spaced frames of `examples` as float32, and their labels."""
    pairs = _list_frame_pairs(examples)
    return _stack_frame_pairs(pairs[:: math.ceil(len(pairs) / _MAX_VALIDATION_FRAMES)])


def _validate_labels(labels_by_frame: Mapping[tuple[int, int], np.ndarray], reader: FrameReader) -> None:
    """Raise `InputError` unless `labels_by_frame` has valid label images for frames that `reader` has."""
    if not labels_by_frame:
        raise InputError("none of its frames is labelled; label at least one, or remove the recording")
    frame_counts = reader.frame_counts
    for (t, z), labels in labels_by_frame.items():
        if not (0 <= z < len(frame_counts) and 0 <= t < frame_counts[z]):
            raise InputError(
                f"labels has the key (t={t}, z={z}), but the recording has {len(frame_counts)} planes "
                f"of up to {max(frame_counts)} frames"
            )
        if labels.shape != reader.frame_shape:
            raise InputError(f"the labels at (t={t}, z={z}) have shape {labels.shape}; expected {reader.frame_shape}")
        is_valid = np.isin(labels, [*range(len(CLASSES)), IGNORE])
        if not is_valid.all():
            raise InputError(
                f"the labels at (t={t}, z={z}) have the value {labels[~is_valid][0]}, as from a binary mask; "
                f"they must distinguish the chambers: 0 background, 1 atrium, 2 ventricle, or {IGNORE} to ignore"
            )


def _list_frame_pairs(examples: Iterable[LabelledFrames]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return a view of each frame of `examples` with its labels."""
    return [pair for example in examples for pair in zip(example.frames, example.labels, strict=True)]


def _stack_frame_pairs(pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    frames, labels = zip(*pairs, strict=True)
    return np.stack(frames).astype(np.float32), np.stack(labels)
