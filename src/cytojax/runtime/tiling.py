"""Run a convolutional network over an image of any size, at any scale, in bounded memory."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from cytojax.io.lazy_array import LazyArray

ALIGNMENT_PX = 64
"""Windows start and end at multiples of this, so that strided layers sample the same pixels as in the full image."""
Region = tuple[slice, slice]
"""The rows and columns of a rectangle."""


def scale_shape(shape: tuple[int, ...], scale: float) -> tuple[int, int]:
    """Return the first two lengths of `shape` multiplied by `scale`, rounded and at least 1."""
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resample_region(
    read_region: Callable[[Region], np.ndarray],
    source_shape: tuple[int, ...],
    target_shape: tuple[int, ...],
    region: Region,
) -> np.ndarray:
    """Compute one region of a bilinearly resized image, reading only the source pixels that it depends on.

    Pillow does the resizing because it takes a sub-pixel source box and needs no compilation for each new shape.

    Args:
        read_region: Returns a region of the source image as `(y, x, channels)`.
        source_shape: The source's height and width.
        target_shape: The height and width of the resized image.
        region: The part of the resized image to compute.

    Returns:
        `(y, x, channels)` pixels: float32, or the source's type if the two shapes are equal.
    """
    if source_shape[:2] == target_shape[:2]:
        return read_region(region)
    rows, top, bottom = _find_source_span(source_shape[0], target_shape[0], region[0])
    columns, left, right = _find_source_span(source_shape[1], target_shape[1], region[1])
    output_size = [span.stop - span.start for span in region[::-1]]
    channels = []
    for channel in np.moveaxis(read_region((rows, columns)), 2, 0):
        image = Image.fromarray(np.ascontiguousarray(channel, np.float32))
        channels.append(np.asarray(image.resize(output_size, Image.Resampling.BILINEAR, (left, top, right, bottom))))
    return np.stack(channels, axis=2)


def _find_source_span(source_length: int, target_length: int, span: slice) -> tuple[slice, float, float]:
    """Return the source pixels that the target's `span` depends on, and the edges of `span` relative to them."""
    low = span.start * source_length / target_length
    high = span.stop * source_length / target_length
    margin = 0 if source_length == target_length else max(1, source_length / target_length)
    support = slice(max(0, math.floor(low - margin)), min(source_length, math.ceil(high + margin)))
    return support, low - support.start, high - support.start


def predict_tiles(
    predict: Callable[[np.ndarray], np.ndarray], image: LazyArray, *, radius_px: int, window_px: int, scale: float = 1
) -> Iterator[tuple[Region, np.ndarray]]:
    """Apply a network to overlapping windows of an image. The result does not depend on `window_px`.

    Args:
        predict: Maps a float32 `(y, x, channels)` window to `(y, x, outputs)`. All windows have one shape.
        image: `(y, x)` or `(y, x, channels)`.
        radius_px: The radius of the receptive field of `predict`.
        window_px: The maximum side of a window. It is raised if it is too small for `radius_px`.
        scale: The factor by which the image is enlarged for `predict`.

    Yields:
        Disjoint regions that cover `image`, each with its `(y, x, outputs)` in the pixels of `image`.
    """
    image_shape = tuple(image.shape[:2])
    scaled_shape = scale_shape(image_shape, scale)
    padded_shape = [_round_up(length) for length in scaled_shape]
    halo_px = _round_up(radius_px)
    window_px = max(window_px - window_px % ALIGNMENT_PX, 2 * halo_px + 3 * ALIGNMENT_PX)
    window_shape = [min(window_px, length) for length in padded_shape]
    if image_shape == scaled_shape:
        tile_px = window_px - 2 * halo_px
    else:  # A rescaled tile is not aligned, and resizing its outputs back needs a margin of its neighbours' pixels.
        tile_px = max(1, min(window_px, math.floor((window_px - 2 * halo_px - ALIGNMENT_PX - 4) / scale) - 2))

    def read_region(region: Region) -> np.ndarray:
        return np.atleast_3d(np.asarray(image[region], np.float32))

    def predict_region(region: Region) -> np.ndarray:
        """Return the outputs for `region` of the scaled image, from an aligned window that contains its halo."""
        window_spans, padding, output_spans = [], [], []
        for axis, span in enumerate(region):
            aligned_start = (span.start - halo_px) // ALIGNMENT_PX * ALIGNMENT_PX
            start = max(0, min(aligned_start, padded_shape[axis] - window_shape[axis]))
            stop = min(start + window_shape[axis], scaled_shape[axis])
            window_spans.append(slice(start, stop))
            padding.append((0, window_shape[axis] - (stop - start)))
            output_spans.append(slice(span.start - start, span.stop - start))
        window = resample_region(read_region, image_shape, scaled_shape, (window_spans[0], window_spans[1]))
        return np.asarray(predict(np.pad(window, [*padding, (0, 0)], "reflect")))[tuple(output_spans)]

    def split_axis(axis: int) -> list[slice]:
        length = image_shape[axis]
        step = length if padded_shape[axis] <= window_px else tile_px
        return [slice(start, min(start + step, length)) for start in range(0, length, step)]

    for region in itertools.product(split_axis(0), split_axis(1)):
        yield region, resample_region(predict_region, scaled_shape, image_shape, region)


def _round_up(length: int) -> int:
    return math.ceil(length / ALIGNMENT_PX) * ALIGNMENT_PX
