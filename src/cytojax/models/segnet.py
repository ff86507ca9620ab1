"""SegNet (Badrinarayanan et al., 2017), as used by Akerberg et al., Disease Models & Mechanisms (2019)."""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cytojax.models.convolution import apply_pixel_shuffle
from cytojax.models.layers import ConvNorm


@dataclass(frozen=True, kw_only=True)
class SegNetConfig:
    """The architecture of a `SegNet`. The defaults are the paper's size, with about 520,000 parameters."""

    widths: tuple[int, ...] = (64, 64, 64, 64)
    """The number of channels of each encoder stage. Each stage halves the resolution, and the decoder mirrors them."""
    block: int = 1
    """The stride of the first convolution. The head predicts a square of pixels of this side at each position."""
    classes: int = 3
    """The number of output classes, including the background."""

    @classmethod
    def compact(cls) -> "SegNetConfig":
        """Create the configuration of the shipped model.

        Returns:
            A narrower configuration in which no layer runs at the full resolution.
        """
        return cls(widths=(16, 32, 48, 64), block=2)

    @property
    def stride(self) -> int:
        """The total downsampling factor. The height and the width of an input must be multiples of it."""
        return self.block * 2 ** len(self.widths)


def pool_with_indices(x: Float[Array, "n y x c"]) -> tuple[Array, Array]:
    """Return the maximum of each 2 × 2 block of `x`, and the row-major uint8 index of its first occurrence."""
    top_left, top_right, bottom_left, bottom_right = (x[:, row::2, column::2] for row in (0, 1) for column in (0, 1))
    top = jnp.where(top_left >= top_right, top_left, top_right)
    bottom = jnp.where(bottom_left >= bottom_right, bottom_left, bottom_right)
    indices = jnp.where(
        top >= bottom, jnp.where(top_left >= top_right, 0, 1), jnp.where(bottom_left >= bottom_right, 2, 3)
    )
    return jnp.where(top >= bottom, top, bottom), indices.astype(jnp.uint8)


def unpool_with_indices(x: Float[Array, "n y x c"], indices: Array) -> Float[Array, "n y2 x2 c"]:
    """Expand each value of `x` to a 2 × 2 block that is 0 except at the `indices` from `pool_with_indices`."""
    batch_size, height, width, channel_count = x.shape
    block_indices = jnp.arange(4, dtype=jnp.uint8).reshape(1, 1, 2, 1, 2, 1)
    blocks = jnp.where(indices[:, :, None, :, None] == block_indices, x[:, :, None, :, None], 0)
    return blocks.reshape(batch_size, 2 * height, 2 * width, channel_count)


class SegNet(nn.Module):
    """An encoder–decoder for semantic segmentation whose only skip connections are the max-pooling indices.

    This is SegNet (Badrinarayanan et al., 2017), as Akerberg et al., Disease Models & Mechanisms (2019) use it for the
    zebrafish heart. Convolutions are padded with zeros. In training mode it has reverse-mode derivatives only.
    """

    config: SegNetConfig
    """The architecture."""
    dtype: DTypeLike = jnp.float32
    """The dtype of the convolutions. The variables and the logits remain float32."""
    axis_name: str | None = None
    """The name of a mapped axis over which the batch statistics are also averaged in training mode."""

    @nn.compact
    def __call__(self, images: Float[Array, "n y x c"], train: bool = False) -> Float[Array, "n y x classes"]:
        """Compute the class logits of each pixel.

        Args:
            images: Float images of shape `(n, y, x, channels)`, where `y` and `x` are multiples of `config.stride`.
            train: Whether to normalise with the batch's statistics and update the running ones.

        Returns:
            Float32 logits of shape `(n, y, x, config.classes)`.
        """
        config = self.config
        conv_norm = partial(ConvNorm, dtype=self.dtype, axis_name=self.axis_name)
        x = images
        pooling_indices = []
        for stage, width in enumerate(config.widths):
            stride = config.block if stage == 0 else 1
            x = nn.relu(conv_norm(width, 2 * stride + 1, stride, name=f"down{stage}_layer0")(x, train))
            x = nn.relu(conv_norm(width, name=f"down{stage}_layer1")(x, train))
            x, indices = pool_with_indices(x)
            pooling_indices.append(indices)
        for stage in reversed(range(len(config.widths))):
            x = unpool_with_indices(x, pooling_indices[stage])
            x = nn.relu(conv_norm(config.widths[stage], name=f"up{stage}_layer0")(x, train))
            if stage > 0:
                x = nn.relu(conv_norm(config.widths[stage - 1], name=f"up{stage}_layer1")(x, train))
        x = nn.Conv(config.block**2 * config.classes, (3, 3), dtype=self.dtype, name="head")(x)
        return apply_pixel_shuffle(x, config.block).astype(jnp.float32)
