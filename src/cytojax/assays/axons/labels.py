"""The values of axon label images, and operations on them."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from cytojax.runtime.tiling import scale_shape
from cytojax.stats.metrics import IGNORE as IGNORE

CLASSES = ["background", "axon", "swelling", "fragment"]
"""The name of each label value."""
BACKGROUND, AXON, SWELLING, FRAGMENT = range(len(CLASSES))
UNION = len(CLASSES)
"""The label of foreground whose class is unknown: an axon, a swelling or a fragment, as in a binary mask."""
FOREGROUND_CLASSES = CLASSES[AXON:]
DEGENERATION_CLASSES = CLASSES[SWELLING:]
PATTERNS = ["granular", "retraction", "swelling", "transport"]
"""The four patterns of degeneration, in the order of the pattern network's outputs."""
TARGET_SCALE = 255
"""The uint8 value of a training target of probability 1."""


def encode_targets(labels: np.ndarray) -> np.ndarray:
    """Return `(y, x, 5)` one-hot targets for the classes and `UNION`. All channels are 0 where `labels` is `IGNORE`."""
    values = np.arange(UNION + 1, dtype=np.uint8)
    return np.uint8(TARGET_SCALE) * (labels[..., None] == values[None, None])


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize the `(y, x)` `labels` to `shape` by nearest-neighbour sampling at the pixel centres."""
    if labels.shape == shape:
        return labels
    indices = [
        ((np.arange(target_length) + 0.5) * source_length / target_length).astype(int)
        for source_length, target_length in zip(labels.shape, shape, strict=True)
    ]
    return labels[np.ix_(*indices)]


def stack_rescaled_labels(frames: Iterable[np.ndarray], scale: float) -> np.ndarray:
    """Return the `(y, x)` label `frames`, each enlarged by `scale`, as one `(t, y, x)` array."""
    return np.stack([resize_labels(labels, scale_shape(labels.shape, scale)) for labels in frames])


def count_components(mask: np.ndarray) -> int:
    """Count the 8-connected components of `mask`.

    Each run of empty rows or columns is first reduced to one, so a large, sparse image needs little memory.
    """
    rows, columns = (np.convolve(mask.any(axis=axis), [1, 1])[:-1] > 0 for axis in (1, 0))
    if not rows.any():
        return 0
    _, component_count = ndimage.label(mask[rows][:, columns], np.ones((3, 3)))
    return component_count
