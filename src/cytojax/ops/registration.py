"""Rigid registration of two frames."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Float, Real

from cytojax.ops.windows import to_float

_FINE_SIGMA_PX = 1.2
_COARSE_SIGMA_PX = 5.0
_TAPER_PX = 12
_GAUSS_NEWTON_STEPS = 5
_MAX_STEP_PX = 2
_EPSILON = 1e-20

# Indices into a vector of motion parameters: the shift in pixels and the angle in radians.
_SHIFT_Y = 0
_SHIFT_X = 1
_ANGLE = 2


class Motion(NamedTuple):
    """The rigid motion that `register` returns.

    A point at offset `p = (y, x)` from the centre of the reference lies at offset `R p + shift` from the centre of the
    image, where `R = [[cos, -sin], [sin, cos]]` of `degrees`. The centre is at `(shape - 1) / 2`.
    """

    shift: Array
    """The `(y, x)` translation in pixels, a float array of shape `(2,)`."""
    degrees: Array
    """The rotation, a float scalar. A positive angle rotates the y axis towards the x axis."""
    correlation: Array
    """The correlation of the two frames after alignment, a float scalar of at most 1."""
    prominence: Array
    """The peak of the cross-correlation, in standard deviations over all shifts. Unrelated frames reach about 5."""


@jax.jit
def landmarks(image: Real[ArrayLike, "y x"]) -> Float[Array, "y x"]:
    """Filter a frame for `register`, keeping the detail that moves with the scene.

    Stripes, pixel noise and uneven illumination are fixed to the camera. They are removed by subtracting the row and
    column means, and by a periodic difference of Gaussians with standard deviations of 1.2 and 5 pixels. The remainder
    is clipped with `tanh`, so that one bright cell cannot dominate the registration.

    Args:
        image: A frame of shape `(y, x)`.

    Returns:
        A float array of shape `(y, x)` with values from -1 to 1, which tapers to 0 over the outermost 12 pixels.

    Examples:
        >>> stripes = jnp.tile(jnp.array([100, 140]), (32, 16))
        >>> jnp.abs(landmarks(stripes)).max().item()
        0.0
    """
    image = to_float(image)
    image -= image[0, 0]
    image -= image.mean(axis=0, keepdims=True)
    image -= image.mean(axis=1, keepdims=True)

    height, width = image.shape
    squared_frequency = jnp.fft.fftfreq(height)[:, None] ** 2 + jnp.fft.rfftfreq(width)[None] ** 2
    fine_response = jnp.exp(-2 * (jnp.pi * _FINE_SIGMA_PX) ** 2 * squared_frequency)
    coarse_response = jnp.exp(-2 * (jnp.pi * _COARSE_SIGMA_PX) ** 2 * squared_frequency)
    detail = jnp.fft.irfft2(jnp.fft.rfft2(image) * (fine_response - coarse_response), image.shape)

    taper_y = _build_taper(height)
    taper_x = _build_taper(width)
    clipped = jnp.tanh(detail / (4 * jnp.abs(detail).mean() + 1e-12))
    return clipped * taper_y[:, None] * taper_x[None]


@jax.jit
def register(
    image: Real[ArrayLike, "y x"], reference: Real[ArrayLike, "y x"], *, degrees: Real[ArrayLike, ""] = 0
) -> Motion:
    """Estimate the rigid motion of the scene from a reference frame to another frame.

    A circular cross-correlation finds the shift to the nearest pixel, and five Gauss–Newton steps refine the shift and
    the rotation. Any shift of less than half the frame can be found, and a rotation within 1 to 2 degrees of the
    initial estimate. Values outside the frames are taken as 0. Pass both frames through `landmarks` first. Strong
    fixed-pattern noise biases a motion of a few pixels towards 0, by up to 0.2 pixels or degrees in simulated frames.

    Args:
        image: The moved frame, of shape `(y, x)`.
        reference: The reference frame, of the same shape.
        degrees: The initial estimate of the rotation, a scalar.

    Returns:
        The motion from `reference` to `image`, and two measures of its reliability.

    Examples:
        >>> scene = landmarks(jax.random.normal(jax.random.key(0), (96, 96)))
        >>> register(jnp.roll(scene, (5, -3), (0, 1)), scene).shift.round(1).tolist()
        [5.0, -3.0]
    """
    image = to_float(image)
    reference = to_float(reference)
    image -= image.mean()
    reference -= reference.mean()
    shape = image.shape
    initial_angle = jnp.radians(to_float(degrees))
    y, x = jnp.meshgrid(*(jnp.arange(size) - (size - 1) / 2 for size in shape), indexing="ij")

    rotated_reference = lax.cond(
        initial_angle == 0,
        lambda: reference,
        lambda: _sample_transformed(reference, jnp.array([0, 0, -initial_angle]), y, x),
    )
    cross_correlation = jnp.fft.irfft2(jnp.fft.rfft2(image) * jnp.fft.rfft2(rotated_reference).conj(), shape)
    sizes = jnp.array(shape)
    peak_index = jnp.array(jnp.unravel_index(cross_correlation.argmax(), shape))
    integer_shift = (peak_index + sizes // 2) % sizes - sizes // 2

    # The output of `landmarks` is smooth, so every second pixel is sufficient.
    grid = (slice(1, -1, 2), slice(1, -1, 2))
    grid_y = y[grid]
    grid_x = x[grid]
    target = reference[grid]
    gradient_y, gradient_x = (gradient[grid] for gradient in jnp.gradient(reference))
    # Dividing by `radius` expresses the rotation as a displacement in pixels at the edge of the frame.
    radius = max(shape) / 2
    jacobian = jnp.stack([gradient_y, gradient_x, (grid_y * gradient_x - grid_x * gradient_y) / radius])
    hessian = jnp.sum(jacobian[:, None] * jacobian[None], axis=(2, 3))
    # The damping is needed for scenes of parallel lines, which leave one direction unconstrained.
    hessian += (1e-3 * jnp.trace(hessian) + _EPSILON) * jnp.eye(3)

    def refine_parameters(_: Array, parameters: Array) -> Array:
        aligned = _sample_transformed(image, parameters, grid_y, grid_x)
        # A scene that has changed matches only in part, which flattens the correlation peak by the factor `gain`.
        gain = jnp.maximum(jnp.sum(aligned * target) / (jnp.sum(target**2) + _EPSILON), 1e-6)
        step = jnp.linalg.solve(hessian, jnp.sum(jacobian * (aligned / gain - target)[None], axis=(1, 2)))
        return parameters - step.clip(-_MAX_STEP_PX, _MAX_STEP_PX) / jnp.array([1, 1, radius])

    parameters = jnp.append(integer_shift, initial_angle).astype(image.dtype)
    parameters = lax.fori_loop(0, _GAUSS_NEWTON_STEPS, refine_parameters, parameters)
    aligned = _sample_transformed(image, parameters, grid_y, grid_x)
    correlation = jnp.sum(aligned * target) / jnp.sqrt(jnp.sum(aligned**2) * jnp.sum(target**2) + _EPSILON)
    return Motion(
        shift=parameters[:_ANGLE],
        degrees=jnp.degrees(parameters[_ANGLE]),
        correlation=correlation,
        prominence=cross_correlation.max() / (cross_correlation.std() + _EPSILON),
    )


def _build_taper(length: int) -> Array:
    """Return `length` weights that rise linearly from 0 at both ends to 1 at `_TAPER_PX` pixels from them."""
    distance_to_edge = jnp.minimum(jnp.arange(length), jnp.arange(length)[::-1])
    return jnp.minimum(1, distance_to_edge / _TAPER_PX)


def _sample_transformed(image: Array, parameters: Array, y: Array, x: Array) -> Array:
    """Sample `image` bilinearly at the offsets `y, x` from its centre, after moving them by the motion `parameters`."""
    height, width = image.shape
    cos = jnp.cos(parameters[_ANGLE])
    sin = jnp.sin(parameters[_ANGLE])
    source_y = cos * y - sin * x + parameters[_SHIFT_Y] + (height - 1) / 2
    source_x = sin * y + cos * x + parameters[_SHIFT_X] + (width - 1) / 2
    return map_coordinates(image, [source_y, source_x], order=1)
