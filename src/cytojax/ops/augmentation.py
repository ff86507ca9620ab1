"""Random geometric and photometric augmentation of training images, on the device."""

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from cytojax.ops.windows import to_float

# The limits of `random_tone` at strength 1.
_MAX_GAMMA = 1.4
_MAX_GAIN = 1.5
_MAX_OFFSET = 0.05
_MAX_NOISE_STD = 0.02


@jax.jit(static_argnames=("size", "max_degrees", "max_zoom"))
def random_warp(
    key: PRNGKeyArray,
    image: Real[ArrayLike, "y x c"],
    *,
    size: int,
    max_degrees: int | float = 180,
    max_zoom: int | float = 1,
) -> Float[Array, "size size c"]:
    """Apply a random left-right flip, rotation and zoom about the image's centre, and crop the central square.

    Values are interpolated bilinearly, and are 0 outside the image. An input side of at least
    `√2 · size · max_zoom + 2` pixels leaves no corner of the result empty. The transform depends only on `key`, so use
    the same key for an image and its labels. Encode the labels one-hot, because interpolation blends their values.

    Args:
        key: A JAX random key.
        image: An array of shape `(y, x, channels)`.
        size: The side of the result in pixels. Static.
        max_degrees: The rotation is uniform between `-max_degrees` and `max_degrees`. Static.
        max_zoom: The zoom factor is log-uniform between `1 / max_zoom` and `max_zoom`. Static.

    Returns:
        A float array of shape `(size, size, channels)`, flipped with probability 0.5.

    Examples:
        >>> warped = random_warp(jax.random.key(0), jnp.ones((14, 14, 1)), size=8)
        >>> warped.shape, warped.mean().round(5).item()
        ((8, 8, 1), 1.0)
    """
    image = to_float(image)
    rotation_draw, zoom_draw, flip_draw = jax.random.uniform(key, (3,), jnp.float32, -1, 1)
    angle = rotation_draw * jnp.radians(max_degrees)
    offsets = (jnp.arange(size) - (size - 1) / 2) * max_zoom**zoom_draw
    y, x = jnp.meshgrid(offsets, jnp.where(flip_draw < 0, -offsets, offsets), indexing="ij")
    height, width, _ = image.shape
    source_y = (height - 1) / 2 + y * jnp.cos(angle) - x * jnp.sin(angle)
    source_x = (width - 1) / 2 + y * jnp.sin(angle) + x * jnp.cos(angle)

    def resample_channel(channel: Array) -> Array:
        return map_coordinates(channel, [source_y, source_x], order=1)

    return jax.vmap(resample_channel, in_axes=2, out_axes=2)(image)


@jax.jit
def random_tone(
    key: PRNGKeyArray, image: Float[ArrayLike, "*shape"], *, strength: Real[ArrayLike, ""] = 1
) -> Float[Array, "*shape"]:
    """Apply a random gamma, gain, offset and Gaussian noise to an image.

    The result is `gain · image ** gamma + offset + noise`, without clipping. Gamma applies only to positive values.

    Args:
        key: A JAX random key.
        image: A float array of any shape, with values from about 0 to 1.
        strength: A scalar that scales all four changes; 0 returns the image unchanged. At 1, gamma varies by a factor
            of up to 1.4, gain by a factor of up to 1.5 and offset by up to 0.05, and half of the keys add noise with a
            standard deviation of up to 0.02.

    Returns:
        A float array with the shape of `image`.

    Examples:
        >>> image = jnp.array([0.0, 0.5, 1.0])
        >>> jnp.allclose(random_tone(jax.random.key(0), image, strength=0), image).item()
        True
    """
    image = to_float(image)
    tone_key, noise_key = jax.random.split(key)
    gamma_draw, gain_draw, offset_draw, noise_draw = strength * jax.random.uniform(tone_key, (4,), jnp.float32, -1, 1)
    # The inner `where` keeps the gradient of the logarithm finite at non-positive pixels.
    gamma_corrected = jnp.where(
        image > 0, jnp.exp(_MAX_GAMMA**gamma_draw * jnp.log(jnp.where(image > 0, image, 1))), image
    )
    adjusted = _MAX_GAIN**gain_draw * gamma_corrected + _MAX_OFFSET * offset_draw
    noise_std = _MAX_NOISE_STD * jnp.maximum(noise_draw, 0)
    return adjusted + noise_std * jax.random.normal(noise_key, image.shape)
