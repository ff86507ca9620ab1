"""Normalised cross-correlation with an arbitrary template."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Real

from cytojax.ops.windows import jit_filter, pad_reflect, slice_block, sum_sequentially, to_float

# A larger template is processed in a loop over its rows, which keeps compilation short.
_MAX_UNROLLED_PIXELS = 15 * 15


class _WindowSums(NamedTuple):
    """Sums over the window of each pixel, after a baseline has been subtracted from the window's values."""

    products: Array
    """The sum of the values multiplied by the template."""
    values: Array
    """The sum of the values."""
    squares: Array
    """The sum of the squared values."""


@jit_filter()
def ncc(image: Real[ArrayLike, "*yx"], template: Real[ArrayLike, "*hw"]) -> Float[Array, "*yx"]:
    """Compute the normalised cross-correlation (NCC): Pearson's r of a template with the window around each pixel.

    The score does not depend on the gain or the offset of either input. In float32 it is within 1e-4 of the float64
    result on a camera offset of 30,000. The image is extended by reflection (`c b | a b c`). This is eq. 1 of
    Kumarasamy et al., BioData Mining 1:10 (2008).

    Args:
        image: An array of shape `(y, x)`.
        template: An array of shape `(h, w)`. Its element `[h // 2, w // 2]` is aligned with the output pixel.

    Returns:
        A float array of shape `(y, x)` with scores from -1 to 1. The score is exactly 0 where the window or the
        template is constant.

    Raises:
        ValueError: If `image` or `template` is empty or not 2-D.

    Examples:
        >>> image = jnp.full((9, 9), 30_000.0).at[3:6, 4:7].add(jnp.eye(3))
        >>> score = ncc(image, jnp.eye(3))
        >>> round(float(score[4, 5]), 4), float(score[0, 0])
        (1.0, 0.0)
    """
    template = jnp.asarray(template)
    if template.ndim != 2 or template.size == 0:
        raise ValueError(f"template has shape {template.shape}; expected a non-empty 2-D array.")
    padded = lax.optimization_barrier(to_float(pad_reflect(image, template.shape)))
    template = template.astype(padded.dtype) - template[0, 0].astype(padded.dtype)
    template -= template.mean()

    # Sums of differences from the window's central pixel keep their precision on a large camera offset.
    baseline = slice_block(padded, [size // 2 for size in template.shape], jnp.shape(image))
    if template.size > _MAX_UNROLLED_PIXELS:
        # The central pixel of a large window may be far from its mean, so a first pass computes the mean.
        baseline += _sum_windows(padded, baseline, template).values / template.size
    sums = _sum_windows(padded, lax.stop_gradient(baseline), template)
    window_energy = sums.squares - sums.values**2 * (1 / template.size)
    return normalise_correlation(sums.products, window_energy, jnp.sum(template**2))


def normalise_correlation(product: Array, spread: Array, energy: ArrayLike) -> Array:
    """Convert inner products of windows with a zero-mean template to Pearson correlations.

    Args:
        product: The inner product of each window with the template, in a float array of any shape.
        spread: The sum of squared deviations of each window from its mean, with the shape of `product`.
        energy: The sum of squares of the template, a scalar.

    Returns:
        Correlations from -1 to 1 with the shape of `product`. They are 0, with a finite gradient, where the window or
        the template is constant.
    """
    is_constant = (spread <= 0) | (energy == 0)
    scale = lax.rsqrt(jnp.where(energy == 0, 1.0, energy)) * lax.rsqrt(jnp.where(is_constant, 1, spread))
    return jnp.where(is_constant, 0, jnp.clip(product * scale, -1, 1))


@jax.custom_jvp
def _sum_windows(padded: Array, baseline: Array, template: Array) -> _WindowSums:
    """Sum each `template`-shaped window of `padded`, relative to that window's `baseline`."""
    return _accumulate_rows(padded, baseline, template, use_loop=template.size > _MAX_UNROLLED_PIXELS)


@_sum_windows.defjvp
def _compute_window_sums_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[_WindowSums, _WindowSums]:
    """Differentiate the loop form, because the unrolled gradient is slow to compile and far slower to run."""
    return jax.jvp(partial(_accumulate_rows, use_loop=True), primals, tangents)


def _accumulate_rows(padded: Array, baseline: Array, template: Array, *, use_loop: bool) -> _WindowSums:
    """Accumulate the window sums one row of `template` at a time, unrolled unless `use_loop` is set."""
    height, width = baseline.shape
    row_count, column_count = template.shape

    def add_row(row: int | Array, sums: _WindowSums) -> _WindowSums:
        band = lax.dynamic_slice_in_dim(padded, row, height)
        values = [band[:, column : column + width] - baseline for column in range(column_count)]
        products = [value * weight for value, weight in zip(values, template[row], strict=True)]
        squares = [value * value for value in values]
        return _WindowSums(
            products=sums.products + sum_sequentially(products),
            values=sums.values + sum_sequentially(values),
            squares=sums.squares + sum_sequentially(squares),
        )

    # Under `shard_map`, the initial loop state must vary over the same mesh axes as the image and the template.
    zeros = jnp.zeros_like(baseline) * template[0, 0]
    sums = _WindowSums(zeros, zeros, zeros)
    if use_loop:
        return lax.fori_loop(0, row_count, jax.checkpoint(add_row), sums)
    for row in range(row_count):
        sums = add_row(row, sums)
    return sums
