"""The frames, grey range, scale and fingerprint of an input image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cytojax.errors import InputError
from cytojax.io.lazy_array import LazyArray
from cytojax.runtime.storage import compute_digest

GREY_QUANTILES = (0.01, 0.999)
_QUANTILE_SAMPLE_PX = 2**20
_SCALE_TOLERANCE = 0.03
_MAX_SCALE = 8


def locate_frames(volume: LazyArray) -> tuple[list[tuple[Any, ...]], tuple[int, ...]]:
    """Find the frames of a movie or a still.

    Args:
        volume: `(y, x)`, `(t, y, x)` or `(t, 1, y, x)`, with an optional last axis of 1 or 3 colours.

    Returns:
        The index of each frame into `volume`, and the frames' height and width.

    Raises:
        InputError: `volume` has another shape.
    """
    shape = tuple(volume.shape)
    has_colour_axis = len(shape) > 2 and shape[-1] in (1, 3)
    grey_shape = shape[:-1] if has_colour_axis else shape
    if not 2 <= len(grey_shape) <= 4 or 0 in shape:
        raise InputError(f"expected (y, x) or (t, y, x) pixels, not shape {shape}")
    stack_shape = grey_shape[:-2]
    if len(stack_shape) == 2 and stack_shape[1] > 1:
        raise InputError(
            f"it has {stack_shape[1]} planes in depth, and the maximum is 1; "
            "project them, or give --axes tyx if they are frames"
        )
    return [(*index, ...) for index in np.ndindex(stack_shape)], grey_shape[-2:]


def compute_grey_range(image: LazyArray, quantiles: Sequence[float] = GREY_QUANTILES) -> tuple[float, float]:
    """Return the two `quantiles` of the finite pixels of `image`, from a regular subsample if it is large."""
    stride = max(1, int(math.sqrt(image.shape[0] * image.shape[1] / _QUANTILE_SAMPLE_PX)))
    pixels = np.asarray(image[::stride, ::stride], np.float32)
    finite_pixels = pixels[np.isfinite(pixels)]
    low, high = np.quantile(finite_pixels, quantiles) if finite_pixels.size else (0, 0)
    if high <= low:
        high = finite_pixels.max(initial=low)
    return float(low), float(high)


def compute_scale(pixel_size_um: float | None, model_pixel_size_um: float | None) -> float:
    """Return the factor that resizes an image to `model_pixel_size_um`; 1 if a size is unknown or they nearly agree."""
    if not pixel_size_um or not model_pixel_size_um:
        return 1
    scale = pixel_size_um / model_pixel_size_um
    if not 1 / _MAX_SCALE <= scale <= _MAX_SCALE:
        raise InputError(
            f"pixel_size_um={pixel_size_um:g} differs from the model's {model_pixel_size_um:g} by a factor of "
            f"{max(scale, 1 / scale):.4g}; the maximum is {_MAX_SCALE}. Check --pixel-size-um."
        )
    return scale if abs(scale - 1) > _SCALE_TOLERANCE else 1


def compute_fingerprint(image: np.ndarray) -> str:
    """Return a digest of `image` that is the same with or without a channel axis of length 1."""
    return compute_digest(np.atleast_3d(image))
