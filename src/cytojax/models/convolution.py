"""Fast forms of 2-D convolution on `(n, y, x, channels)` images. Each equals the direct form within rounding."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cytojax.ops.windows import sum_sequentially

Kernel = Array | np.ndarray
"""Weights of shape `(size, size, inputs, outputs)`. Stored weights remain NumPy arrays when applied outside `jit`."""

_DIMENSION_NUMBERS = ("NHWC", "HWIO", "NHWC")

_WINOGRAD_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_WINOGRAD_TILE_HEIGHTS = (6, 5, 4)
_WINOGRAD_MAX_KERNEL_SIZE = 3
_WINOGRAD_MIN_CHANNELS = 64
_WINOGRAD_MIN_PIXELS = 1024

# After 2× upsampling, three adjacent taps cover two source pixels. For each of the two output phases along an axis,
# these are the taps that fall on the first source pixel and those that fall on the second.
_TAP_GROUPS_BY_PHASE = (((0, 1), (2,)), ((0,), (1, 2)))


def convolve_images(x: Array, kernel: Kernel, stride: int, padding: int, train: bool) -> Array:
    """Convolve `x` with `kernel` after adding `padding` zeros on each side. `train` affects only the speed."""
    kernel_size, _, input_channels, output_channels = kernel.shape
    if kernel_size == 1:
        # The gradient of a matrix product is several times faster on a CPU than that of a convolution.
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)
    use_winograd = (
        not train
        and stride == 1
        and kernel_size <= _WINOGRAD_MAX_KERNEL_SIZE
        and min(input_channels, output_channels) >= _WINOGRAD_MIN_CHANNELS
        and math.prod(x.shape[:-1]) >= _WINOGRAD_MIN_PIXELS
        and x.dtype == jnp.float32
        and jax.default_backend() == "cpu"
    )
    if use_winograd:
        return _convolve_winograd(x, kernel, padding)
    return lax.conv_general_dilated(
        x, jnp.asarray(kernel), (stride, stride), [(padding, padding)] * 2, dimension_numbers=_DIMENSION_NUMBERS
    )


def convolve_upsampled(x: Array, kernel: Kernel, train: bool) -> Array:
    """Apply a zero-padded 3 × 3 `kernel` to the 2× nearest-neighbour upsampling of `x`.

    Taps that fall on the same source pixel are merged, which leaves 4 of the 9 multiplications.
    """

    def merge_taps(row_groups: Sequence[Sequence[int]], column_groups: Sequence[Sequence[int]]) -> Array:
        return jnp.array(
            [[sum(kernel[i, j] for i in rows for j in columns) for columns in column_groups] for rows in row_groups]
        )

    phase_kernels = [
        merge_taps(row_groups, column_groups)
        for row_groups in _TAP_GROUPS_BY_PHASE
        for column_groups in _TAP_GROUPS_BY_PHASE
    ]
    merged_kernel = jnp.concatenate(phase_kernels, axis=-1)
    # With the padding inside the convolution, XLA's CPU gradient is 50 times slower.
    padded = lax.optimization_barrier(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]))
    phases = convolve_images(padded, merged_kernel, stride=1, padding=0, train=train)
    return apply_pixel_shuffle(phases, 2)[:, 1:-1, 1:-1]


def apply_pixel_shuffle(x: Array, block_size: int) -> Array:
    """Rearrange the channels of each pixel of `x` into a square of `block_size × block_size` pixels."""
    batch_size, height, width, _ = x.shape
    blocks = x.reshape(batch_size, height, width, block_size, block_size, -1).swapaxes(2, 3)
    return blocks.reshape(batch_size, height * block_size, width * block_size, -1)


@jax.jit(static_argnames="padding", inline=True)
def _convolve_winograd(x: Array, kernel: Array, padding: int) -> Array:
    """Convolve `x` with `kernel` at stride 1, by Winograd's minimal filtering along y.

    A tile of `h` output rows takes `h + kernel_size - 1` convolutions with one row of taps. A float32 convolution
    already runs at the CPU's peak rate, so only fewer multiplications make it faster. The transforms cost more than
    they save along x, and in the gradient.
    """
    batch_size, input_height, width, channel_count = x.shape
    kernel_size = len(kernel)
    output_height = input_height + 2 * padding - kernel_size + 1

    def count_row_convolutions(tile_height: int) -> int:
        return math.ceil(output_height / tile_height) * (tile_height + kernel_size - 1)

    tile_height = min(_WINOGRAD_TILE_HEIGHTS, key=count_row_convolutions)
    tile_count = math.ceil(output_height / tile_height)
    point_count = tile_height + kernel_size - 1
    input_transform = np.linalg.inv(_build_vandermonde(point_count, point_count)).T
    kernel_transform = _build_vandermonde(point_count, kernel_size)
    output_transform = _build_vandermonde(point_count, tile_height).astype(np.float32)

    # Each tile also reads the first rows of the next one, so the input needs one extra tile.
    bottom_padding = (tile_count + 1) * tile_height - padding - input_height
    padded = lax.optimization_barrier(jnp.pad(x, [(0, 0), (padding, bottom_padding), (0, 0), (0, 0)]))
    tiles = padded.reshape(batch_size, tile_count + 1, tile_height, width, channel_count)
    input_rows = []
    for row in range(point_count):
        first_tile, row_in_tile = divmod(row, tile_height)
        input_rows.append(tiles[:, first_tile : first_tile + tile_count, row_in_tile])

    products = [
        lax.conv_general_dilated(
            _combine_linearly(input_coefficients, input_rows),
            _combine_linearly(kernel_coefficients, list(kernel))[None],
            (1, 1),
            [(0, 0), (padding, padding)],
            dimension_numbers=_DIMENSION_NUMBERS,
        )
        for input_coefficients, kernel_coefficients in zip(input_transform, kernel_transform, strict=True)
    ]
    terms = [
        coefficients[None, None, :, None, None] * product[:, :, None]
        for coefficients, product in zip(output_transform, products, strict=True)
    ]
    output_tiles = sum_sequentially(terms)
    return output_tiles.reshape(batch_size, tile_count * tile_height, *output_tiles.shape[-2:])[:, :output_height]


def _build_vandermonde(point_count: int, coefficient_count: int) -> np.ndarray:
    """Build the matrix that evaluates a polynomial at `point_count` interpolation points, the last at infinity."""
    finite_rows = np.vander(_WINOGRAD_POINTS[: point_count - 1], coefficient_count, increasing=True)
    return np.vstack([finite_rows, np.eye(coefficient_count)[-1]])


def _combine_linearly(coefficients: np.ndarray, arrays: Sequence[Array]) -> Array:
    """Return the sum of `arrays` weighted by `coefficients`, omitting terms whose coefficient is 0 within rounding."""
    pairs = zip(coefficients, arrays, strict=True)
    return sum_sequentially([float(coefficient) * array for coefficient, array in pairs if abs(coefficient) > 1e-9])
