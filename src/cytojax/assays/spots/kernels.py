"""The jitted functions of the spot assay: the filter response, and the properties of its peaks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cytojax import ops
from cytojax.ops import spots as spot_filters
from cytojax.ops.correlation import normalise_correlation
from cytojax.ops.windows import jit_filter

WINDOW_RADIUS = 7  # The paper takes a spot's background from a 15 × 15 window.
NARROW_KERNEL_SIZE = 7
WIDE_KERNEL_SIZE = 11

PEAK_PROPERTIES = ("subpixel_y", "subpixel_x", "ncc", "intensity", "background", "neighbour_ratio", "scale_ratio")
"""The rows that `measure_peak_batch` returns.

- `subpixel_y`, `subpixel_x`: the position of the maximum of the narrow kernel's response.
- `ncc`: the normalised cross-correlation with the narrow kernel.
- `intensity`, `background`: the maximum of the central 3 × 3 pixels, and the minimum of the window.
- `neighbour_ratio`: the mean height of the four neighbours above the ring at distance 2, divided by the centre's
  height. It is 0 for a hot pixel, and increases with the width of a spot.
- `scale_ratio`: the wide kernel's response divided by the narrow kernel's.
"""

_SURFACE_SIZE = 5  # The sub-pixel maximum is sought in a square of responses with this side.
_SURFACE_CENTRE = _SURFACE_SIZE**2 // 2

compute_signed_product = jit_filter()(spot_filters.compute_signed_product)


@jax.jit
def measure_peak_batch(padded: Array, coordinates: Array) -> Array:
    """Measure the 15 × 15 window around each peak.

    Args:
        padded: A `(y, x)` section with a border of `WINDOW_RADIUS` pixels.
        coordinates: `(n, 2)` integer `y, x` of the peaks in the section without its border.

    Returns:
        `(len(PEAK_PROPERTIES), n)` float32. The sub-pixel positions are offsets from `coordinates`.
    """
    window_shape = (2 * WINDOW_RADIUS + 1,) * 2
    windows = jax.vmap(lambda corner: lax.dynamic_slice(padded, corner, window_shape))(coordinates)
    core = slice(WINDOW_RADIUS - 1, WINDOW_RADIUS + 2)
    intensity = windows[:, core, core].max(axis=(1, 2)).astype(jnp.float32)
    windows = windows.reshape(len(coordinates), -1).astype(jnp.float32)
    background = jnp.nan_to_num(windows, nan=np.inf).min(axis=1)
    heights = jnp.nan_to_num(windows - background[:, None])

    # One matrix product evaluates every linear filter.
    narrow_kernel = ops.log_kernel(NARROW_KERNEL_SIZE)
    box = flatten_kernel(np.full(narrow_kernel.shape, 1 / narrow_kernel.size))
    ring = flatten_kernel(np.pad(np.zeros((3, 3)), 1, constant_values=1 / 16))
    centred_filters = [
        box,
        flatten_kernel(ops.log_kernel(WIDE_KERNEL_SIZE)),
        flatten_kernel(np.array([[1]])) - ring,
        flatten_kernel(np.array([[0, 0.25, 0], [0.25, 0, 0.25], [0, 0.25, 0]])) - ring,
    ]
    shifted_filters = [
        flatten_kernel(narrow_kernel, y - _SURFACE_SIZE // 2, x - _SURFACE_SIZE // 2)
        for y, x in np.ndindex(_SURFACE_SIZE, _SURFACE_SIZE)
    ]
    responses = jnp.dot(heights, np.array([*centred_filters, *shifted_filters]).T, precision="highest")
    mean, wide_response, centre_height, neighbour_height = responses[:, : len(centred_filters)].T
    surfaces = responses[:, len(centred_filters) :]
    narrow_response = surfaces[:, _SURFACE_CENTRE]

    squared_deviations = narrow_kernel.size * jnp.sum((heights - mean[:, None]) ** 2 * box[None], axis=1)
    ncc = normalise_correlation(narrow_response, squared_deviations, float(np.sum(narrow_kernel**2)))
    neighbour_ratio = jnp.where(centre_height == 0, 1, neighbour_height / centre_height)
    offset_y, offset_x = jax.vmap(_locate_maximum)(surfaces)
    return jnp.stack([offset_y, offset_x, ncc, intensity, background, neighbour_ratio, wide_response / narrow_response])


def flatten_kernel(kernel: np.ndarray, shift_y: int = 0, shift_x: int = 0) -> np.ndarray:
    """Return float32 weights for a flattened window, with the square `kernel` shifted from its centre."""
    margin = WINDOW_RADIUS - len(kernel) // 2
    padding = ((margin + shift_y, margin - shift_y), (margin + shift_x, margin - shift_x))
    return np.pad(kernel, padding).ravel().astype(np.float32)


def _locate_maximum(surface: Array) -> tuple[Array, Array]:
    """Return the `y, x` offset of the maximum of the flattened `surface`: one ascent step, then a parabola an axis."""
    row = _SURFACE_SIZE
    neighbourhood = _SURFACE_CENTRE + jnp.array([0, -row, row, -1, 1, -row - 1, -row + 1, row - 1, row + 1])
    index = neighbourhood[surface[neighbourhood].argmax()]

    def interpolate_vertex(stride: int) -> Array:
        before = surface[index - stride]
        after = surface[index + stride]
        curvature = 2 * surface[index] - before - after
        return jnp.where(curvature > 0, (after - before) / (2 * curvature), 0).clip(-0.5, 0.5)

    y, x = jnp.divmod(index, _SURFACE_SIZE)
    return y - _SURFACE_SIZE // 2 + interpolate_vertex(row), x - _SURFACE_SIZE // 2 + interpolate_vertex(1)
