"""Detectors of bright spots: the filters of Kumarasamy et al., BioData Mining 1:10 (2008), and a blob detector."""

import functools
import itertools
from collections import defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from cytojax.ops.correlation import normalise_correlation
from cytojax.ops.windows import jit_filter, pad_reflect, slice_block, sum_pairwise, sum_sequentially, to_float

_KERNEL_SIZES = (3, 5, 7, 9, 11)
_NCC_KERNEL_SIZE = 7
_NCC_KERNEL_INDEX = _KERNEL_SIZES.index(_NCC_KERNEL_SIZE)
_WINDOW_SHAPE = (max(_KERNEL_SIZES), max(_KERNEL_SIZES))

FILTER_RADIUS = max(_KERNEL_SIZES) // 2
"""The radius of the largest kernel in pixels, which is the padding that `compute_signed_product` needs."""

_PEAK_RADIUS_PER_DIAMETER = 0.35
_GAUSSIAN_TRUNCATION_SIGMAS = 3


class SpotMaps(NamedTuple):
    """The two filter responses that `spot_maps` returns, each a float array of shape `(y, x)`."""

    ncc: Array
    """The similarity of each window to a spot: its normalised cross-correlation with `log_kernel(7)`, from -1 to 1."""
    msc: Array
    """The strength of the spot at each pixel: the multi-scale correlation, in the image's units."""


class _Ring(NamedTuple):
    """The 4 or 8 pixels of a window whose absolute offsets from its centre are these two, in either order."""

    major: int
    """The larger offset, which is the radius of the smallest square kernel that contains the ring."""
    minor: int
    """The smaller offset."""


def log_kernel(size: int, *, sigma: float | None = None) -> Float[np.ndarray, "size size"]:
    """Build a Laplacian-of-Gaussian (LoG) kernel that is positive at its centre, scaled by σ², and sums to zero.

    Args:
        size: The side of the kernel in pixels, an odd Python integer of at least 3.
        sigma: The standard deviation of the Gaussian in pixels, a Python float. The default is `size / 6`.

    Returns:
        A float64 NumPy array of shape `(size, size)`, which is a compile-time constant under `jit`.

    Raises:
        ValueError: If `size` is even or less than 3, or `sigma` is not positive.

    Examples:
        >>> log_kernel(3).round(2)[1]
        array([-0.21,  1.24, -0.21])
    """
    if size < 3 or size % 2 == 0:
        raise ValueError(f"size={size} is not a valid kernel side; expected an odd number of at least 3.")
    if sigma is None:
        sigma = size / 6
    if not sigma > 0:
        raise ValueError(f"sigma={sigma} is not a valid standard deviation; expected a positive number of pixels.")
    offsets = np.arange(size) - size // 2
    exponent = np.add.outer(offsets**2, offsets**2) / (2 * sigma**2)
    kernel = (1 - exponent) * np.exp(-exponent) / (np.pi * sigma**2)
    return kernel - kernel.mean()


_NCC_KERNEL_ENERGY = float(np.sum(log_kernel(_NCC_KERNEL_SIZE) ** 2))


@jit_filter()
def msc(image: Real[ArrayLike, "*yx"]) -> Float[Array, "*yx"]:
    """Compute the multi-scale correlation (MSC): the geometric mean of five Laplacian-of-Gaussian responses.

    The kernels are `log_kernel(size)` for sizes 3, 5, 7, 9 and 11, and the image is extended by reflection
    (`c b | a b c`). This is eq. 2 of Kumarasamy et al., BioData Mining 1:10 (2008). The gradient takes several seconds
    to compile.

    Args:
        image: An array of shape `(y, x)`.

    Returns:
        A non-negative float array of shape `(y, x)`, in the units of `image`. It is 0 unless all five responses are
        positive, so it marks only bright spots.

    Raises:
        ValueError: If `image` is empty or not 2-D.

    Examples:
        >>> image = jnp.zeros((15, 15)).at[7, 9].set(100)
        >>> jnp.argwhere(msc(image) > 23).tolist()
        [[7, 9]]
    """
    responses, _ = _apply_filter_bank(pad_reflect(image, _WINDOW_SHAPE))
    return _compute_geometric_mean(responses)


@jit_filter()
def spot_maps(image: Real[ArrayLike, "*yx"]) -> SpotMaps:
    """Compute `ncc(image, log_kernel(7))` and `msc(image)` together, which is faster than the two calls.

    The image is extended by reflection (`c b | a b c`).

    Args:
        image: An array of shape `(y, x)`.

    Returns:
        The two maps, each a float array of shape `(y, x)`.

    Raises:
        ValueError: If `image` is empty or not 2-D.

    Examples:
        >>> maps = spot_maps(30_000 + 100 * jnp.pad(log_kernel(7), 4))
        >>> round(maps.ncc[7, 7].item(), 3), maps.msc[7, 7].item() > 0
        (1.0, True)
    """
    responses, window_energy = _apply_filter_bank(pad_reflect(image, _WINDOW_SHAPE))
    return SpotMaps(
        ncc=normalise_correlation(responses[_NCC_KERNEL_INDEX], window_energy, _NCC_KERNEL_ENERGY),
        msc=_compute_geometric_mean(responses),
    )


@jit_filter()
def spot_mask(
    image: Real[ArrayLike, "*yx"],
    *,
    ncc_threshold: Real[ArrayLike, ""] = 0.4,
    msc_threshold: Real[ArrayLike, ""] = 23.0,
) -> Bool[Array, "*yx"]:
    """Find the pixels at which both `spot_maps` exceed their thresholds, in one fused pass.

    The default thresholds are those of Kumarasamy et al., BioData Mining 1:10 (2008), for grey levels from 0 to 255.
    The image is extended by reflection (`c b | a b c`). The MSC is compared as its fifth power, so float32 limits it to
    the range from 1e-7 to 1e7.

    Args:
        image: An array of shape `(y, x)`.
        ncc_threshold: The positive scalar that the normalised cross-correlation must exceed.
        msc_threshold: The positive scalar that the multi-scale correlation must exceed, in the units of `image`.

    Returns:
        A boolean array of shape `(y, x)`.

    Raises:
        ValueError: If `image` is empty or not 2-D.

    Examples:
        >>> image = jnp.zeros((15, 31)).at[7, 9].set(100).at[7, 22].set(50)
        >>> jnp.argwhere(spot_mask(image)).tolist()
        [[7, 9]]
    """
    signed_product = compute_signed_product(pad_reflect(image, _WINDOW_SHAPE), ncc_threshold)
    return signed_product > jnp.asarray(msc_threshold, float) ** len(_KERNEL_SIZES)


def compute_signed_product(padded: Array, ncc_threshold: ArrayLike) -> Array:
    """Multiply the five Laplacian-of-Gaussian responses, which gives the fifth power of the MSC with a sign.

    Omitting the roots saves a third of the run time, but float32 then limits the responses to the range from 1e-7 to
    1e7.

    Args:
        padded: An image of shape `(y + 2 * FILTER_RADIUS, x + 2 * FILTER_RADIUS)`.
        ncc_threshold: The scalar that the magnitude of the normalised cross-correlation must exceed.

    Returns:
        A float array of shape `(y, x)` that is positive at bright spots and negative at dark spots. It is 0 where the
        correlation does not exceed `ncc_threshold`, or the responses differ in sign.
    """
    responses, window_energy = _apply_filter_bank(padded)
    exceeds_threshold = responses[_NCC_KERNEL_INDEX] ** 2 > ncc_threshold**2 * _NCC_KERNEL_ENERGY * window_energy
    pairs_agree = [first * second > 0 for first, second in itertools.pairwise(responses)]
    signs_agree = functools.reduce(jnp.logical_and, pairs_agree)
    return jnp.where(exceeds_threshold & signs_agree, functools.reduce(jnp.multiply, responses), 0)


@jax.jit(static_argnames="diameter")
def blob_peaks(image: Real[ArrayLike, "y x"], *, diameter: int | float) -> Float[Array, "y x"]:
    """Find the centres of bright blobs, such as cells, as the local maxima of a difference of Gaussians.

    The standard deviations of the Gaussians are `diameter / 4` and `diameter / 2`, and the image is extended by
    reflection (`c b | a b c`). A centre is a maximum within `0.35 · diameter` pixels along each axis, so a plateau can
    have several.

    Args:
        image: An array of shape `(y, x)`.
        diameter: The approximate diameter of the blobs in pixels. Static.

    Returns:
        A non-negative float array of shape `(y, x)`, in the units of `image`. It holds the difference of Gaussians at
        each centre, and 0 elsewhere.

    Examples:
        >>> image = jnp.zeros((30, 30)).at[8:15, 12:19].set(1)
        >>> jnp.argwhere(blob_peaks(image, diameter=7) > 0.01).tolist()
        [[11, 15]]
    """
    image = to_float(image)
    image -= image.ravel()[0]  # Removing the camera offset keeps the sums precise.
    response = _blur_gaussian(image, diameter / 4) - _blur_gaussian(image, diameter / 2)

    window_size = 2 * max(1, round(_PEAK_RADIUS_PER_DIAMETER * diameter)) + 1
    local_maximum = response
    for window_shape in ((window_size, 1), (1, window_size)):
        local_maximum = lax.reduce_window(
            lax.stop_gradient(local_maximum), -jnp.inf, lax.max, window_shape, (1, 1), "SAME"
        )
    return jnp.where(response >= local_maximum, jnp.maximum(response, 0), 0)


def _blur_gaussian(image: Array, sigma: float) -> Array:
    """Blur a 2-D `image` with a separable Gaussian whose standard deviation is `sigma` pixels."""
    radius = int(_GAUSSIAN_TRUNCATION_SIGMAS * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights /= weights.sum()
    for axis, window_shape in enumerate(((len(weights), 1), (1, len(weights)))):
        padded = pad_reflect(image, window_shape)
        length = image.shape[axis]
        terms = [
            float(weight) * lax.slice_in_dim(padded, start, start + length, axis=axis)
            for start, weight in enumerate(weights)
        ]
        image = sum_sequentially(terms)
    return image


def _apply_filter_bank(padded: Array) -> tuple[list[Array], Array]:
    """Return the response of `padded` to each kernel, and the sum of squared deviations in each NCC window.

    The kernels have the symmetry of a square, so each response is a weighted sum of the same sums over rings.
    """
    float_dtype = jnp.promote_types(padded.dtype, jnp.float32)
    rings = _slice_rings(padded)
    # Relative to the central pixel, a constant patch gives exactly 0 and a camera offset costs no precision.
    (centre,) = rings.pop(_Ring(0, 0))
    ncc_differences = {
        ring: [pixel - centre for pixel in pixels]
        for ring, pixels in rings.items()
        if ring.major <= _NCC_KERNEL_SIZE // 2
    }

    ring_sums = {}
    for ring, pixels in rings.items():
        if ring in ncc_differences:
            ring_sum = sum_pairwise(ncc_differences[ring])
        else:
            ring_sum = sum_pairwise(pixels) - len(pixels) * centre
        ring_sums[ring] = ring_sum.astype(float_dtype)

    responses = []
    for size in _KERNEL_SIZES:
        radius = size // 2
        quadrant = log_kernel(size)[radius:, radius:]
        terms = [float(quadrant[ring]) * ring_sum for ring, ring_sum in ring_sums.items() if ring.major <= radius]
        responses.append(sum_sequentially(terms))

    ring_square_sums = [
        sum_sequentially([difference.astype(float_dtype) ** 2 for difference in differences])
        for differences in ncc_differences.values()
    ]
    square_sum = sum_pairwise(ring_square_sums)
    difference_sum = sum_pairwise([ring_sums[ring] for ring in ncc_differences])
    return responses, square_sum - difference_sum**2 * (1 / _NCC_KERNEL_SIZE**2)


def _slice_rings(padded: Array) -> dict[_Ring, list[Array]]:
    """Slice `padded` at every offset in the largest kernel, and group the slices by ring, innermost first."""
    output_shape = [size - 2 * FILTER_RADIUS for size in padded.shape]
    # Integers of up to 16 bits add exactly in int32, and are faster to load than a floating-point copy.
    is_narrow_integer = jnp.issubdtype(padded.dtype, jnp.integer) and padded.dtype.itemsize <= 2
    sum_dtype = jnp.int32 if is_narrow_integer else jnp.promote_types(padded.dtype, jnp.float32)
    rings = defaultdict(list)
    for starts in np.ndindex(_WINDOW_SHAPE):
        offsets = [abs(start - FILTER_RADIUS) for start in starts]
        rings[_Ring(max(offsets), min(offsets))].append(slice_block(padded, starts, output_shape).astype(sum_dtype))
    return {ring: rings[ring] for ring in sorted(rings)}


def _compute_geometric_mean(values: list[Array]) -> Array:
    """Return the elementwise geometric mean of `values` where all are positive, and 0 elsewhere."""
    is_zero = functools.reduce(jnp.minimum, values) <= 0
    # Relative to the first value, the product neither overflows nor underflows.
    first, *others = (jnp.where(is_zero, 1, value) for value in values)
    product = functools.reduce(jnp.multiply, [value / first for value in others])
    # XLA vectorises exp and log, but not a power. It splits the fused pass if a quotient or a root is used twice.
    return jnp.where(is_zero, 0, first * jnp.exp(jnp.log(product) * (1 / len(values))))
