"""The convolution and batch normalisation layers that the convolutional networks share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cytojax.models.convolution import convolve_images, convolve_upsampled
from cytojax.ops.windows import sum_sequentially

_MOMENTUM = 0.9
_EPSILON = 1e-5


class Conv(nn.Module):
    """A zero-padded convolution without a bias. Its fields and arguments are those of `ConvNorm`."""

    features: int
    kernel_size: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array | None, train: bool, coarse: Array | None = None) -> Float[Array, "n y x features"]:
        """Convolve the channel-wise concatenation of `coarse`, upsampled by 2, and `x`. Either may be None."""
        coarse_channels = 0 if coarse is None else coarse.shape[-1]
        fine_channels = 0 if x is None else x.shape[-1]
        kernel_shape = (self.kernel_size, self.kernel_size, coarse_channels + fine_channels, self.features)
        kernel = self.param("kernel", nn.initializers.he_uniform(), kernel_shape).astype(self.dtype)

        terms = []
        if coarse is not None:
            terms.append(convolve_upsampled(coarse.astype(self.dtype), kernel[:, :, :coarse_channels], train))
        if x is not None:
            x = x.astype(self.dtype)
            terms.append(convolve_images(x, kernel[:, :, coarse_channels:], self.stride, self.kernel_size // 2, train))
        return sum_sequentially(terms)


class BatchNorm(nn.Module):
    """Batch normalisation with the variables and results of `flax.linen.BatchNorm`, but fewer and faster reductions.

    In training mode it has reverse-mode derivatives only.
    """

    initial_scale: float = 1.0
    """The initial value of the learned scale."""
    axis_name: str | None = None
    """The name of a mapped axis over which the batch statistics are also averaged."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        """Normalise `x` over all axes but the last, computing in float32 and returning the dtype of `x`."""
        channel_count = x.shape[-1]
        rows = x.reshape(-1, channel_count).astype(jnp.float32)
        scale = self.param("scale", nn.initializers.constant(self.initial_scale), (channel_count,))[None]
        bias = self.param("bias", nn.initializers.zeros, (channel_count,))[None]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, (channel_count,))
        running_variance = self.variable("batch_stats", "var", jnp.ones, (channel_count,))
        if not train:
            centred = rows - running_mean.value[None]
            gain = scale * lax.rsqrt(running_variance.value[None] + _EPSILON)
            return (centred * gain + bias).reshape(x.shape).astype(x.dtype)

        mean = self._average_rows(rows)
        # The gradient of the mean flows through `offset` instead, which saves two reductions.
        detached_mean = lax.stop_gradient(mean)
        # The one-pass formula E[x²] − E[x]² would lose its precision on a large offset.
        variance = self._average_rows((rows - detached_mean) ** 2)
        gain = scale * lax.rsqrt(variance + _EPSILON)
        if not self.is_initializing():
            running_mean.value = _MOMENTUM * running_mean.value + (1 - _MOMENTUM) * mean[0]
            running_variance.value = _MOMENTUM * running_variance.value + (1 - _MOMENTUM) * variance[0]

        # Under `shard_map`, all arguments of `_apply_affine` must vary as `rows` does. Adding `zeros` ensures that.
        zeros = jnp.zeros_like(rows, shape=gain.shape)
        centred = rows - detached_mean
        varying_gain = gain + zeros
        offset = bias - (mean - detached_mean) * gain + zeros
        return _apply_affine(centred, varying_gain, offset).reshape(x.shape).astype(x.dtype)

    def _average_rows(self, rows: Array) -> Array:
        """Return the `(1, channels)` mean of `rows`, which is also averaged over `axis_name`."""
        mean = _sum_rows(rows) / len(rows)
        if self.axis_name and not self.is_initializing():
            return lax.pmean(mean, self.axis_name)
        return mean


class ConvNorm(nn.Module):
    """A zero-padded convolution without a bias, followed by batch normalisation."""

    features: int
    """The number of output channels."""
    kernel_size: int = 3
    """The side of the kernel, an odd number."""
    stride: int = 1
    """The stride along y and x."""
    initial_scale: float = 1.0
    """The initial value of the normalisation's learned scale."""
    dtype: DTypeLike = jnp.float32
    """The dtype of the convolution and of the result. The variables and the normalisation are float32."""
    axis_name: str | None = None
    """The name of a mapped axis over which the batch statistics are also averaged."""

    @nn.compact
    def __call__(self, x: Array | None, train: bool, coarse: Array | None = None) -> Float[Array, "n y x features"]:
        """Apply the convolution and the normalisation.

        Args:
            x: Features of shape `(n, y, x, channels)`. It may be None if `coarse` is given.
            train: Whether to normalise with the batch's statistics and update the running ones.
            coarse: Features of shape `(n, y / 2, x / 2, channels)`, which are upsampled by 2 (nearest neighbour) and
                concatenated before the channels of `x`. This requires `kernel_size=3` and `stride=1`.

        Returns:
            Features of shape `(n, ceil(y / stride), ceil(x / stride), features)`.
        """
        x = Conv(self.features, self.kernel_size, self.stride, self.dtype, name="conv")(x, train, coarse)
        return BatchNorm(self.initial_scale, self.axis_name, name="norm")(x, train)


def _sum_rows(rows: Array) -> Array:
    """Sum `(n, channels)` `rows` to shape `(1, channels)`."""
    if jax.default_backend() == "cpu":
        # If it is fused with a product, the sum runs one channel at a time, which is several times slower.
        rows = lax.optimization_barrier(rows)
    return rows.sum(axis=0, keepdims=True)


@jax.custom_vjp
def _apply_affine(rows: Array, gain: Array, offset: Array) -> Array:
    """Return `rows * gain + offset`, with a gradient that reduces through `_sum_rows`."""
    return rows * gain + offset


def _apply_affine_forward(rows: Array, gain: Array, offset: Array) -> tuple[Array, tuple[Array, Array]]:
    """Return the result of `_apply_affine`, and `rows` and `gain` as the residuals."""
    return _apply_affine(rows, gain, offset), (rows, gain)


def _apply_affine_backward(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array, Array]:
    """Return the cotangents of the three arguments of `_apply_affine`."""
    rows, gain = residuals
    return cotangent * gain, _sum_rows(cotangent * rows), _sum_rows(cotangent)


_apply_affine.defvjp(_apply_affine_forward, _apply_affine_backward)
