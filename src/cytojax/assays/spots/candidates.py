"""Find every pixel of a section that could belong to a spot, so that the MSC threshold can be estimated later.

One fused pass on the device gives the filter response. It is sparse, so the host handles its non-zero pixels as lists.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy import ndimage

from cytojax.assays.spots.kernels import PEAK_PROPERTIES, WINDOW_RADIUS, compute_signed_product, measure_peak_batch
from cytojax.ops.spots import FILTER_RADIUS

_PIXEL_FIELDS = [("section", "i4"), ("y", "i4"), ("x", "i4"), ("response", "f4")]
_PIXEL_DTYPE = np.dtype(_PIXEL_FIELDS)
_PEAK_DTYPE = np.dtype([*_PIXEL_FIELDS, *((name, "f4") for name in PEAK_PROPERTIES)])

_SHAPE_MULTIPLE = 64  # Sections are padded to a multiple of this, so that similar sizes share a compilation.
_PRODUCT_BORDER = WINDOW_RADIUS - FILTER_RADIUS
_FILTER_COUNT = 5  # The MSC is the geometric mean of this many responses.
_SMALL_BATCH_SIZE = 768  # With two batch sizes, there are only two programs to compile.
_LARGE_BATCH_SIZE = 4096
_MAX_SPIKE_NEIGHBOUR_RATIO = 0.12  # That of a Gaussian with σ under half a pixel.
_FLOAT_TARGET_EXPONENT = 12
_MAX_GAIN_EXPONENT = 100


class Candidates(NamedTuple):
    """The pixels and peaks that pass the NCC threshold. A `response` is the MSC in the image's grey levels."""

    pixels: np.ndarray
    """The bright pixels in C order, as a structured array of `section`, `y`, `x` and `response`."""
    peaks: np.ndarray
    """The local maxima among `pixels`, with the same fields and those of `kernels.PEAK_PROPERTIES`."""
    dark_responses: np.ndarray
    """The absolute response of each dark peak that is not a spike."""


def is_spike(peaks: np.ndarray) -> np.ndarray:
    """Return a mask of the `peaks` that are one pixel wide, as a hot pixel is."""
    return peaks["neighbour_ratio"] < _MAX_SPIKE_NEIGHBOUR_RATIO


def concatenate_candidates(sections: Sequence[Candidates]) -> Candidates:
    """Concatenate the candidates of consecutive `sections`."""
    return Candidates._make(np.concatenate(arrays) for arrays in zip(*sections, strict=True))


def find_candidates(
    image: np.ndarray, ncc_threshold: float, *, min_response: float = 0, section_index: int = 0
) -> Candidates:
    """Find the candidates of one section.

    Args:
        image: `(y, x)` pixels of uint8, uint16 or float32.
        ncc_threshold: T1, between 0 and 1.
        min_response: If positive, dark candidates and those with a lower response, in grey levels, are omitted.
        section_index: The value of the candidates' `section` field.

    Returns:
        The candidates, with coordinates in the pixels of `image`.
    """
    host_padded, gain, max_intensity = _prepare_section(image)
    padded = jax.device_put(host_padded)
    product = np.asarray(compute_signed_product(padded, ncc_threshold))
    flat_product = product.ravel()
    row_stride = product.shape[1]
    if min_response:
        # The limit is slightly low, so that rounding cannot remove a pixel that passes once the root is taken.
        indices = np.flatnonzero(flat_product > 0.999 * (gain * min_response) ** _FILTER_COUNT)
    else:
        indices = np.flatnonzero(flat_product != 0)
    y = indices // row_stride - _PRODUCT_BORDER
    x = indices - (y + _PRODUCT_BORDER) * row_stride - _PRODUCT_BORDER
    inside = np.flatnonzero((y >= 0) & (x >= 0) & (y < image.shape[0]) & (x < image.shape[1]))
    indices = indices[inside]
    values = flat_product[indices]

    pixels = np.empty(len(indices), _PIXEL_DTYPE)
    pixels["section"] = section_index
    pixels["y"] = y[inside]
    pixels["x"] = x[inside]
    pixels["response"] = np.abs(values) ** (1 / _FILTER_COUNT) / gain

    extrema = _find_extrema(flat_product, row_stride, indices, values)
    peaks = _measure_peaks(padded, pixels.take(extrema))
    for name in ("intensity", "background"):
        peaks[name] = np.minimum(peaks[name] / gain, max_intensity)
    for axis, size in zip("yx", image.shape, strict=True):
        peaks[f"subpixel_{axis}"] = (peaks[axis] + peaks[f"subpixel_{axis}"]).clip(0, size - 1)
    is_bright = values[extrema] > 0
    dark_responses = peaks["response"][~is_bright & ~is_spike(peaks)]
    return Candidates(pixels.compress(values > 0), peaks.compress(is_bright), dark_responses)


def _prepare_section(image: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return `image` with a reflected border, the power of two that multiplies it, and its original maximum."""
    row_maxima = np.fmax.reduce(image, axis=1)
    max_intensity = float(np.fmax.reduce(row_maxima))
    if np.count_nonzero(row_maxima == max_intensity) > 2:  # A plateau spans at least three rows.
        image = _smooth_saturated_peaks(image, max_intensity)
    padding = [(WINDOW_RADIUS, WINDOW_RADIUS + -size % _SHAPE_MULTIPLE) for size in image.shape]
    padded = np.pad(image, padding, "reflect")
    gain = 1.0
    if image.dtype.kind == "f":  # Floats may have any unit, and the product of the responses has a limited range.
        _, exponent = np.frexp(max(max_intensity, -np.fmin.reduce(image, axis=None)))
        gain = 2.0 ** min(_MAX_GAIN_EXPONENT, _FLOAT_TARGET_EXPONENT - int(exponent))
        padded *= gain
    return padded, gain, max_intensity


def _smooth_saturated_peaks(image: np.ndarray, max_intensity: float) -> np.ndarray:
    """Add curvature to plateaus at `max_intensity`, on which the finest filter gives 0 and would lose the spot."""
    saturated = image == max_intensity
    if not (saturated[1:-1, 1:-1] & saturated[:-2, 1:-1] & saturated[2:, 1:-1] & saturated[1:-1, 2:]).any():
        return image
    saturated_fraction = ndimage.gaussian_filter(saturated.astype(np.float32), 2, mode="mirror", truncate=3)
    height = 4 * (max_intensity - float(np.fmin.reduce(image, axis=None)))
    return image.astype(np.float32) + height * saturated_fraction**3 * saturated


def _find_extrema(flat_product: np.ndarray, row_stride: int, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the positions in `indices` whose `values` are positive maxima or negative minima of 3 × 3 pixels."""
    extrema = np.arange(len(indices))
    for distance in (1, row_stride, row_stride - 1, row_stride + 1):
        for offset in (distance, -distance):  # Each neighbour eliminates some, so later comparisons are cheaper.
            centres = values[extrema]
            extrema = extrema[(centres - flat_product[indices[extrema] + offset]) * np.sign(centres) >= 0]
    return extrema


def _measure_peaks(padded: jax.Array, peak_pixels: np.ndarray) -> np.ndarray:
    """Return `peak_pixels` extended with the `PEAK_PROPERTIES` of their windows in `padded`."""
    peak_count = len(peak_pixels)
    batch_size = _LARGE_BATCH_SIZE if peak_count > 2 * _SMALL_BATCH_SIZE else _SMALL_BATCH_SIZE
    batch_count = max(1, math.ceil(peak_count / batch_size))
    coordinates = np.zeros((batch_count * batch_size, 2), np.int32)
    coordinates[:peak_count, 0] = peak_pixels["y"]
    coordinates[:peak_count, 1] = peak_pixels["x"]
    batches = [measure_peak_batch(padded, batch) for batch in coordinates.reshape(batch_count, batch_size, 2)]
    properties = np.concatenate([np.asarray(batch) for batch in batches], axis=1)[:, :peak_count]

    peaks = np.empty(peak_count, _PEAK_DTYPE)
    for name, _ in _PIXEL_FIELDS:
        peaks[name] = peak_pixels[name]
    for name, column in zip(PEAK_PROPERTIES, properties, strict=True):
        peaks[name] = column
    return peaks
