"""The U-Net of Palumbo et al., Cells 10:2539 (2021)."""

from dataclasses import dataclass, field
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cytojax.models.convolution import apply_pixel_shuffle
from cytojax.models.layers import ConvNorm
from cytojax.models.resnet import ResNet, ResNetConfig


@dataclass(frozen=True, kw_only=True)
class UNetConfig:
    """The architecture of a `UNet`. The defaults are the paper's size, with a ResNet-50 encoder."""

    encoder: ResNetConfig = field(default_factory=ResNetConfig)
    """The architecture of the encoder."""
    decoder: tuple[int, ...] = (256, 128, 64, 32, 16)
    """The number of channels of each decoder stage. Each stage doubles the resolution. If the last stage is coarser
    than the input, the head predicts a square of `block` × `block` pixels at each position."""
    classes: int = 4
    """The number of output classes, including the background."""

    @classmethod
    def compact(cls, classes: int = 4) -> "UNetConfig":
        """Create the configuration for CPUs, which the shipped model uses.

        Args:
            classes: The number of output classes, including the background.

        Returns:
            A configuration with about 560,000 parameters, in which no wide layer runs at the full resolution.
        """
        encoder = ResNetConfig(stem_width=16, stem_size=5, widths=(32, 64, 96), depths=(1, 1, 2), bottleneck=False)
        return cls(encoder=encoder, decoder=(64, 32, 16), classes=classes)

    @property
    def block(self) -> int:
        """The side of the square of output pixels that the head predicts at each position."""
        return self.encoder.stride // 2 ** len(self.decoder)

    @property
    def reach(self) -> int:
        """An upper bound on the radius of the receptive field of an output pixel, in input pixels."""
        stride = self.encoder.stride
        return self.encoder.reach + stride + 2 * (stride - self.block) + self.block


class UNet(nn.Module):
    """A U-Net for semantic segmentation: a `ResNet` encoder, and a decoder with skip connections.

    This is the network of Palumbo et al., Cells 10:2539 (2021). An input is padded by reflection at its bottom and
    right to a multiple of `config.encoder.stride`, and convolutions are padded with zeros. In training mode the network
    has reverse-mode derivatives only.

    Examples:
        >>> import jax
        >>> model = UNet(UNetConfig.compact(classes=3))
        >>> logits, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), jnp.zeros((2, 45, 70, 1)))
        >>> logits.shape, sorted(variables)
        ((2, 45, 70, 3), ['batch_stats', 'params'])
    """

    config: UNetConfig
    """The architecture."""
    dtype: DTypeLike = jnp.float32
    """The dtype of the convolutions. The variables and the logits remain float32."""
    axis_name: str | None = None
    """The name of a mapped axis over which the batch statistics are also averaged in training mode."""

    @nn.compact
    def __call__(self, images: Float[Array, "n y x c"], train: bool = False) -> Float[Array, "n y x classes"]:
        """Compute the class logits of each pixel.

        Args:
            images: Float images of shape `(n, y, x, channels)`, of any size. Initialisation fixes the channel count.
            train: Whether to normalise with the batch's statistics and update the running ones.

        Returns:
            Float32 logits of shape `(n, y, x, config.classes)`.
        """
        config = self.config
        _, height, width, _ = images.shape
        stride = config.encoder.stride
        x = jnp.pad(images, [(0, 0), (0, -height % stride), (0, -width % stride), (0, 0)], "reflect")
        *skip_features, x = ResNet(config.encoder, self.dtype, self.axis_name, name="encoder")(x, train)

        conv_norm = partial(ConvNorm, dtype=self.dtype, axis_name=self.axis_name)
        for stage, channel_count in enumerate(config.decoder):
            skip = skip_features.pop() if skip_features else None
            x = nn.relu(conv_norm(channel_count, name=f"up{stage}_layer0")(skip, train, coarse=x))
            x = nn.relu(conv_norm(channel_count, name=f"up{stage}_layer1")(x, train))
        x = nn.Conv(config.block**2 * config.classes, (3, 3), dtype=self.dtype, name="head")(x)
        return apply_pixel_shuffle(x, config.block)[:, :height, :width].astype(jnp.float32)
