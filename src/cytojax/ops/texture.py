"""Texture statistics: moments, co-occurrence in space and in time, and directional wavelets."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, Integer, Real, Shaped

from cytojax.ops.windows import jit_filter, slice_block, sum_pairwise, to_boolean_mask, to_float


class Moments(NamedTuple):
    """The population moments that `moments` returns, each a float scalar.

    The definitions are those of the Image Biomarker Standardisation Initiative (IBSI).
    """

    mean: Array
    """The weighted mean."""
    variance: Array
    """The weighted mean of the squared deviations, without Bessel's correction."""
    skewness: Array
    """The third standardised moment. It is 0 for constant values."""
    kurtosis: Array
    """The excess kurtosis: the fourth standardised moment minus 3. It is 0 for constant values."""


class Haralick(NamedTuple):
    """The texture features that `haralick` returns, each a float scalar.

    The definitions are those of MATLAB's `graycoprops`, where `p` is the probability of the grey-level pair `i, j`.
    """

    contrast: Array
    """`Σ p · (i − j)²`."""
    correlation: Array
    """Pearson's r of `i` and `j`. It is 1 if there is only one grey level."""
    energy: Array
    """`Σ p²`: the angular second moment, which is the square of scikit-image's energy."""
    homogeneity: Array
    """`Σ p / (1 + |i − j|)`: IBSI's inverse difference."""


@jax.jit
def moments(image: Real[ArrayLike, "*shape"], weights: Shaped[ArrayLike, "*shape"] | None = None) -> Moments:
    """Compute the weighted mean, variance, skewness and excess kurtosis of all elements of an array.

    Args:
        image: An array of any shape.
        weights: Non-negative weights with the shape of `image`, such as a boolean mask, or a histogram's counts if
            `image` holds its bin values. None weights all elements equally.

    Returns:
        The four population moments.

    Examples:
        >>> moments(jnp.array([1, 3, 50]), jnp.array([True, True, False])).variance.item()
        1.0
    """
    values = to_float(image).ravel()
    element_weights = jnp.ones_like(values) if weights is None else jnp.asarray(weights).astype(values.dtype).ravel()
    fractions = element_weights / element_weights.sum()
    # Subtracting one of the values first keeps the sums precise on a large offset.
    reference_value = values[element_weights.argmax()]
    values = jnp.where(fractions > 0, values - reference_value, 0)
    mean_offset = jnp.sum(fractions * values)
    variance = jnp.sum(fractions * (values - mean_offset) ** 2)
    z_scores = (values - mean_offset) * lax.rsqrt(jnp.where(variance > 0, variance, 1))
    return Moments(
        mean=reference_value + mean_offset,
        variance=variance,
        skewness=jnp.sum(fractions * z_scores**3),
        kurtosis=jnp.sum(fractions * z_scores**4) - 3 * (variance > 0),
    )


@jax.jit(static_argnames=("offset", "levels"))
def cooccurrence(
    image: Real[ArrayLike, "*shape"],
    mask: Shaped[ArrayLike, "*shape"] | None = None,
    *,
    offset: tuple[int, ...],
    levels: int = 8,
) -> Int[Array, "levels levels"]:
    """Compute the grey-level co-occurrence matrix (GLCM) for one offset.

    A pair is counted only if both of its pixels are inside the image and the mask, and both grey levels are in range.
    Quantise the image to `levels` grey levels first, because other values are left out without an error.

    Args:
        image: Grey levels from 0 to `levels - 1`, with any number of dimensions. Fractions are truncated.
        mask: An array with the shape of `image` that is non-zero at the pixels to include. None includes all.
        offset: The displacement from the first pixel of a pair to the second, with one integer for each axis. Static.
        levels: The number of grey levels. Static.

    Returns:
        An int32 array of shape `(levels, levels)`, whose element `[i, j]` counts the pixels of level `i` that have a
        pixel of level `j` at `offset`. Add its transpose to get the symmetric matrix.

    Raises:
        ValueError: If `offset` does not have one entry for each axis, or `mask` and `image` differ in shape.

    Examples:
        >>> cooccurrence(jnp.array([[0, 1, 1]]), offset=(0, 1), levels=2).tolist()
        [[0, 1], [0, 1]]
    """
    image = jnp.asarray(image).astype(jnp.int32)
    if len(offset) != image.ndim:
        raise ValueError(f"offset={offset} must have one entry for each of the {image.ndim} axes of image.")
    # The extra code `levels` marks excluded pixels. Its row and column are removed from the result.
    code_count = levels + 1
    codes = jnp.where(to_boolean_mask(mask, image.shape) & (image >= 0) & (image < levels), image, levels)

    overlap_shape = [max(0, size - abs(step)) for size, step in zip(image.shape, offset, strict=True)]
    first_codes = slice_block(codes, [max(0, -step) for step in offset], overlap_shape)
    second_codes = slice_block(codes, [max(0, step) for step in offset], overlap_shape)
    pair_indices = (first_codes * code_count + second_codes).ravel()
    counts = jnp.zeros(code_count**2, jnp.int32)
    counts = counts.at[pair_indices].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    return counts.reshape(code_count, code_count)[:levels, :levels]


@jax.jit
def haralick(matrix: Real[ArrayLike, "levels levels"]) -> Haralick:
    """Compute four Haralick texture features of a grey-level co-occurrence matrix.

    Args:
        matrix: Counts or probabilities of shape `(levels, levels)`, such as the result of `cooccurrence`.

    Returns:
        The contrast, correlation, energy and homogeneity. They are NaN if `matrix` is all zero.

    Examples:
        >>> checkerboard = jnp.array([[0, 6], [6, 0]])
        >>> [round(feature.item(), 3) for feature in haralick(checkerboard)]
        [1.0, -1.0, 0.5, 0.5]
    """
    probabilities = to_float(matrix) / to_float(matrix).sum()
    i, j = jnp.indices(probabilities.shape).astype(probabilities.dtype)
    centred_i = i - jnp.sum(probabilities * i)
    centred_j = j - jnp.sum(probabilities * j)
    variance_product = jnp.sum(probabilities * centred_i**2) * jnp.sum(probabilities * centred_j**2)
    is_constant = variance_product < 1e-12
    covariance = jnp.sum(probabilities * centred_i * centred_j)
    correlation = jnp.where(is_constant, 1, covariance * lax.rsqrt(jnp.where(is_constant, 1, variance_product)))
    return Haralick(
        contrast=jnp.sum(probabilities * (i - j) ** 2),
        correlation=correlation,
        energy=jnp.sum(probabilities**2),
        homogeneity=jnp.sum(probabilities / (1 + jnp.abs(i - j))),
    )


@jax.jit(static_argnames=("classes", "window", "stride"))
def transition_histograms(
    labels: Integer[ArrayLike, "t y x"], *, classes: int = 4, window: int = 32, stride: int = 8
) -> Float[Array, "rows columns t-1 pairs"]:
    """Compute, for each sliding window, the fraction of pixels that change from each class to each class per frame.

    Window `[i, j]` is centred on the square of side `stride` whose first pixel is `(i * stride, j * stride)`. Pixels
    outside the frame, and pixels whose label is out of range in either frame, are not counted. This is eq. 7 of Palumbo
    et al., Cells 10:2539 (2021).

    Args:
        labels: An integer label movie of shape `(t, y, x)`, with classes from 0 to `classes - 1`.
        classes: The number of classes. Static.
        window: The side of a window in pixels: a multiple of `stride` that differs from it by an even number. Static.
        stride: The distance between adjacent windows in pixels. Static.

    Returns:
        A float32 array of shape `(ceil(y / stride), ceil(x / stride), t - 1, classes ** 2)`. The transition from class
        `a` to class `b` is at index `a * classes + b` of the last axis. Each histogram sums to 1, or to 0 if no pixel
        was counted.

    Raises:
        ValueError: If `window` is not a multiple of `stride`, or their difference is odd.

    Examples:
        >>> transition_histograms(jnp.array([[[0, 1]], [[0, 0]]]), classes=2)[0, 0]
        Array([[0.5, 0. , 0.5, 0. ]], dtype=float32)
    """
    if window % stride != 0 or (window - stride) % 2 != 0:
        raise ValueError(f"window={window} must be a multiple of stride={stride} and differ from it by an even number.")
    labels = jnp.asarray(labels).astype(jnp.int32)
    _, height, width = labels.shape
    is_valid = (labels >= 0) & (labels < classes)
    transitions = jnp.where(is_valid[:-1] & is_valid[1:], labels[:-1] * classes + labels[1:], -1)

    # Transitions are counted once in each tile of side `stride`. A window is the sum of a square of such tiles.
    row_count = math.ceil(height / stride)
    column_count = math.ceil(width / stride)
    tiles_per_side = window // stride
    margin = (window - stride) // 2
    padding = [(0, 0), (margin, margin + -height % stride), (margin, margin + -width % stride)]
    tiles = jnp.pad(transitions, padding, constant_values=-1)
    tiles = tiles.reshape(len(transitions), row_count + tiles_per_side - 1, stride, -1, stride, 1)
    bins = jnp.arange(classes**2).reshape(1, 1, 1, -1)
    tile_counts = sum_pairwise(
        [(tiles[:, :, y, :, x] == bins).astype(jnp.int32) for y, x in itertools.product(range(stride), repeat=2)]
    )

    band_counts = sum_pairwise([tile_counts[:, start : start + row_count] for start in range(tiles_per_side)])
    counts = sum_pairwise([band_counts[:, :, start : start + column_count] for start in range(tiles_per_side)])
    counts = counts.transpose(1, 2, 0, 3)
    return counts / jnp.maximum(counts.sum(axis=-1, keepdims=True), 1)


@jit_filter(static_argnames=("direction", "scales"))
def directional_wavelet(
    image: Real[ArrayLike, "*shape"],
    mask: Shaped[ArrayLike, "*shape"] | None = None,
    *,
    direction: tuple[int, ...],
    scales: int = 3,
) -> tuple[Float[Array, "*shape"], ...]:
    """Compute the detail coefficients of the undecimated linear-spline wavelet transform along one direction.

    Scale `j`, from 0, smooths the previous approximation with the filter `(1, 2, 1) / 4`, whose taps are
    `2 ** j * direction` apart. Its detail is the difference between the two approximations. The weight of a tap outside
    the image or the mask goes to the central tap.

    Args:
        image: An array with any number of dimensions.
        mask: An array with the shape of `image` that is non-zero at the pixels to include. None includes all.
        direction: The step between taps at scale 0, with one integer for each axis, such as `(0, 1, 1)`. Static.
        scales: The number of scales. Static.

    Returns:
        One float array for each scale, finest first, with the shape and the units of `image`. Details are 0 outside the
        mask.

    Raises:
        ValueError: If `direction` does not have one entry for each axis, or `mask` and `image` differ in shape.

    Examples:
        >>> (detail,) = directional_wavelet(jnp.array([0, 0, 4, 0, 0]), direction=(1,), scales=1)
        >>> detail.tolist()
        [0.0, -1.0, 2.0, -1.0, 0.0]
    """
    mask = to_boolean_mask(mask, jnp.shape(image))
    approximation = jnp.where(mask, to_float(image), 0)
    if len(direction) != mask.ndim:
        raise ValueError(f"direction={direction} must have one entry for each of the {mask.ndim} axes of image.")
    details = []
    for scale in range(scales):
        detail = _compute_wavelet_detail(approximation, mask, [step * 2**scale for step in direction])
        details.append(detail)
        approximation -= detail
    return tuple(details)


def _compute_wavelet_detail(approximation: Array, mask: Array, tap_offset: list[int]) -> Array:
    """Return what the filter `(1, 2, 1) / 4`, with taps at `±tap_offset`, removes from `approximation`."""
    padding = [(abs(step), abs(step)) for step in tap_offset]
    padded_values = lax.optimization_barrier(jnp.pad(approximation, padding))
    padded_mask = lax.optimization_barrier(jnp.pad(mask, padding))

    def subtract_tap(sign: int) -> Array:
        starts = [abs(step) + sign * step for step in tap_offset]
        both_in_mask = mask & slice_block(padded_mask, starts, mask.shape)
        return jnp.where(both_in_mask, approximation - slice_block(padded_values, starts, mask.shape), 0)

    return (subtract_tap(-1) + subtract_tap(1)) / 4
