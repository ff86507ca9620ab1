"""Masked sliding-window statistics, in any number of dimensions."""

import functools
import itertools
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Real, Shaped

from cytojax.ops.windows import jit_filter, slice_block, to_boolean_mask, to_float


@jit_filter(static_argnames=("size", "levels"))
def local_entropy(
    image: Real[ArrayLike, "*shape"],
    mask: Shaped[ArrayLike, "*shape"] | None = None,
    *,
    size: int = 9,
    levels: int = 256,
) -> Float[Array, "*shape"]:
    """Compute the Shannon entropy of the grey levels in the window centred on each pixel.

    A window contains only the pixels that are inside both the image and the mask. The result equals scikit-image's
    `filters.rank.entropy` with a square footprint. The run time grows with `levels`.

    Args:
        image: Grey levels from 0 to `levels - 1`, with any number of dimensions. Fractions are truncated.
        mask: An array with the shape of `image` that is non-zero at the pixels to include. None includes all.
        size: The side of the window in pixels, a positive odd number. Static.
        levels: The number of grey levels. Static.

    Returns:
        The entropy in bits, as a float32 array with the shape of `image`. It is 0 outside the mask, and NaN where the
        window contains a grey level that is out of range.

    Raises:
        ValueError: If `size` is not positive and odd, or `mask` and `image` differ in shape.

    Examples:
        >>> local_entropy(jnp.array([0, 1]), size=3, levels=2).round(3).tolist()
        [1.0, 1.0]
    """
    image = jnp.asarray(image)
    mask = to_boolean_mask(mask, image.shape)
    # The code `levels` marks pixels that are masked, out of range or outside the image.
    codes = jnp.where(mask & (image >= 0), image.astype(jnp.int32), levels).clip(0, levels)
    code_dtype = jnp.uint8 if levels < 2**8 else jnp.int32
    codes = _pad_constant(codes.astype(code_dtype), size, levels)

    def add_level(level: Array, count_log_sum: Array) -> Array:
        count = _count_in_windows(codes == level.astype(codes.dtype), size).astype(jnp.float32)
        return count_log_sum + count * jnp.log(jnp.maximum(count, 1))

    # For level counts c that sum to n, the entropy is log(n) − Σ c·log(c) / n.
    count_log_sum = lax.fori_loop(0, levels, add_level, jnp.zeros_like(image, jnp.float32))
    in_range_count = _count_in_windows(codes < levels, size)
    in_mask_count = _count_in_windows(_pad_constant(mask, size, False), size)
    pixel_count = jnp.maximum(in_mask_count, 1).astype(jnp.float32)
    entropy = jnp.maximum(jnp.log(pixel_count) - count_log_sum / pixel_count, 0) / jnp.log(2.0)
    return jnp.where(mask, jnp.where(in_range_count == in_mask_count, entropy, jnp.nan), 0)


@jit_filter(static_argnames="size")
def local_range(
    image: Real[ArrayLike, "*shape"], mask: Shaped[ArrayLike, "*shape"] | None = None, *, size: int = 3
) -> Float[Array, "*shape"]:
    """Compute the maximum minus the minimum of the window centred on each pixel.

    A window contains only the pixels that are inside both the image and the mask.

    Args:
        image: An array with any number of dimensions.
        mask: An array with the shape of `image` that is non-zero at the pixels to include. None includes all.
        size: The side of the window in pixels, a positive odd number. Static.

    Returns:
        A float array with the shape and the units of `image`. It is 0 outside the mask.

    Raises:
        ValueError: If `size` is not positive and odd, or `mask` and `image` differ in shape.

    Examples:
        >>> local_range(jnp.array([1, 2, 4, 8])).tolist()
        [1.0, 3.0, 6.0, 4.0]
    """
    image = to_float(image)
    mask = to_boolean_mask(mask, image.shape)

    def reduce_windows(combine: Callable[[Array, Array], Array], identity: float) -> Array:
        values = _pad_constant(jnp.where(mask, image, identity), size, identity)
        for axis in range(image.ndim):
            values = _reduce_along_axis(values, size, axis, combine)
        return values

    maximum = reduce_windows(jnp.maximum, -jnp.inf)
    minimum = reduce_windows(jnp.minimum, jnp.inf)
    return jnp.where(mask, maximum - minimum, 0)


@jit_filter(static_argnames="size")
def local_std(
    image: Real[ArrayLike, "*shape"], mask: Shaped[ArrayLike, "*shape"] | None = None, *, size: int = 3
) -> Float[Array, "*shape"]:
    """Compute the sample standard deviation of the window centred on each pixel.

    A window contains only the pixels that are inside both the image and the mask. The variance is divided by `n - 1`,
    as in MATLAB's `stdfilt`. Sums are taken relative to the central pixel, so a large offset costs no precision.

    Args:
        image: An array with any number of dimensions.
        mask: An array with the shape of `image` that is non-zero at the pixels to include. None includes all.
        size: The side of the window in pixels, a positive odd number. Static.

    Returns:
        A float array with the shape and the units of `image`. It is 0 outside the mask, and where the window contains
        only one pixel.

    Raises:
        ValueError: If `size` is not positive and odd, or `mask` and `image` differ in shape.

    Examples:
        >>> local_std(jnp.array([30_000, 30_002, 30_004]))[1].item()
        2.0
    """
    mask = to_boolean_mask(mask, jnp.shape(image))
    image = jnp.where(mask, to_float(image), 0)
    weights = mask.astype(image.dtype)
    padded_image = lax.optimization_barrier(_pad_constant(image, size, 0))
    padded_weights = lax.optimization_barrier(_pad_constant(weights, size, 0))

    count = difference_sum = square_sum = jnp.zeros_like(image)
    for starts in itertools.product(range(size), repeat=image.ndim):
        weight = slice_block(padded_weights, starts, image.shape)
        difference = weight * (slice_block(padded_image, starts, image.shape) - image)
        count += weight
        difference_sum += difference
        square_sum += difference * difference
    variance = (square_sum - difference_sum**2 / jnp.maximum(count, 1)) / jnp.maximum(count - 1, 1)
    # The inner `where` keeps the gradient of the square root finite on constant windows.
    is_positive = mask & (variance > 0)
    return jnp.where(is_positive, jnp.sqrt(jnp.where(is_positive, variance, 1)), 0)


def _pad_constant(values: Array, size: int, fill_value: int | float) -> Array:
    """Pad every axis of `values` with `fill_value` for a centred window of side `size`."""
    if size < 1 or size % 2 == 0:
        raise ValueError(f"size={size} is not a valid window side; expected a positive odd number.")
    return jnp.pad(values, size // 2, constant_values=fill_value)


def _reduce_along_axis(
    values: Array, size: int, axis: int, combine: Callable[[Array, Array], Array], dilation: int = 1
) -> Array:
    """Reduce with `combine` each complete window of `size` elements that are `dilation` apart along `axis`."""
    if size > 3 and size % 3 == 0:
        # Two passes over 3 elements take four operations, whereas one pass over 9 elements takes eight.
        triples = _reduce_along_axis(values, 3, axis, combine, dilation)
        return _reduce_along_axis(triples, size // 3, axis, combine, 3 * dilation)
    length = values.shape[axis] - (size - 1) * dilation
    # Without the barrier, XLA recomputes the previous pass for every term of this one.
    values = lax.optimization_barrier(values)
    starts = range(0, size * dilation, dilation)
    return functools.reduce(combine, [lax.slice_in_dim(values, start, start + length, axis=axis) for start in starts])


def _count_in_windows(padded_flags: Array, size: int) -> Array:
    """Count the true elements of `padded_flags` in each complete window of side `size`."""
    counts = padded_flags
    for axis in range(counts.ndim):
        # The narrowest dtype that can hold the sums of this pass fits the most elements into a vector register.
        max_count = size ** (axis + 1)
        if max_count < 2**8:
            counts = counts.astype(jnp.uint8)
        elif max_count < 2**16:
            counts = counts.astype(jnp.uint16)
        else:
            counts = counts.astype(jnp.int32)
        counts = _reduce_along_axis(counts, size, axis, jnp.add)
    return counts
