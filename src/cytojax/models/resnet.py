"""The residual encoder of He et al., CVPR 2016."""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cytojax.models.layers import ConvNorm

_BOTTLENECK_RATIO = 4
_RESIDUAL_INITIAL_SCALE = 0.2


@dataclass(frozen=True, kw_only=True)
class ResNetConfig:
    """The architecture of a `ResNet`. The defaults are ResNet-50. The stem and each stage halve the resolution."""

    stem_width: int = 64
    """The number of output channels of the first convolution."""
    stem_size: int = 7
    """The kernel size of the first convolution, an odd number."""
    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    """The number of output channels of each stage."""
    depths: tuple[int, ...] = (3, 4, 6, 3)
    """The number of residual blocks in each stage."""
    bottleneck: bool = True
    """Whether a block has a narrow 3 × 3 convolution between two 1 × 1 convolutions, instead of two 3 × 3 ones."""

    @property
    def stride(self) -> int:
        """The distance between adjacent features of the last stage, in input pixels."""
        return 2 ** (len(self.widths) + 1)

    @property
    def reach(self) -> int:
        """The radius of the receptive field of a feature of the last stage, in input pixels."""
        convolutions_per_block = 1 if self.bottleneck else 2  # Only the 3 × 3 convolutions count.
        radius = self.stem_size // 2 + 2  # Max pooling adds one pixel of the stem's output, which has stride 2.
        for stage, depth in enumerate(self.depths):
            stage_stride = 4 * 2**stage
            radius += stage_stride * depth * convolutions_per_block
            if stage > 0:
                # The stage's first convolution reads the previous stage's features, which have half the stride.
                radius -= stage_stride // 2
        return radius


class ResidualBlock(nn.Module):
    """A basic or bottleneck block with `width` output channels, whose first 3 × 3 convolution has the `stride`."""

    width: int
    stride: int
    bottleneck: bool
    dtype: DTypeLike
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Float[Array, "n y x c"], train: bool) -> Float[Array, "n y2 x2 width"]:
        """Add the residual branch to `x`, which is first projected if their shapes differ."""
        conv_norm = partial(ConvNorm, dtype=self.dtype, axis_name=self.axis_name)
        if self.bottleneck:
            inner_width = self.width // _BOTTLENECK_RATIO
            residual = nn.relu(conv_norm(inner_width, 1, name="layer0")(x, train))
            residual = nn.relu(conv_norm(inner_width, 3, self.stride, name="layer1")(residual, train))
            residual = conv_norm(self.width, 1, initial_scale=_RESIDUAL_INITIAL_SCALE, name="layer2")(residual, train)
        else:
            residual = nn.relu(conv_norm(self.width, 3, self.stride, name="layer0")(x, train))
            residual = conv_norm(self.width, 3, initial_scale=_RESIDUAL_INITIAL_SCALE, name="layer1")(residual, train)
        if residual.shape != x.shape:
            x = conv_norm(self.width, 1, self.stride, name="shortcut")(x, train)
        return nn.relu(x + residual)


class ResNet(nn.Module):
    """A residual encoder that returns a feature pyramid, after He et al., CVPR 2016.

    As in PyTorch, a bottleneck block has its stride on the 3 × 3 convolution. Convolutions are padded with zeros.
    `cytojax.runtime.load_resnet` loads pretrained weights. In training mode it has reverse-mode derivatives only.

    Examples:
        >>> import jax
        >>> model = ResNet(ResNetConfig(widths=(32, 64), depths=(1, 1)))
        >>> features, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
        >>> [level.shape for level in features]
        [(1, 16, 16, 64), (1, 8, 8, 32), (1, 4, 4, 64)]
    """

    config: ResNetConfig
    """The architecture."""
    dtype: DTypeLike = jnp.float32
    """The dtype of the convolutions and of the features. The variables remain float32."""
    axis_name: str | None = None
    """The name of a mapped axis over which the batch statistics are also averaged in training mode."""

    @nn.compact
    def __call__(self, x: Float[Array, "n y x c"], train: bool = False) -> list[Array]:
        """Compute the features of the stem and of each stage.

        Args:
            x: Float images of shape `(n, y, x, channels)`.
            train: Whether to normalise with the batch's statistics and update the running ones.

        Returns:
            `1 + len(config.widths)` arrays of shape `(n, y, x, channels)`, at 1/2, 1/4, … of the input's height and
            width, rounded up.
        """
        config = self.config
        stem = ConvNorm(
            config.stem_width, config.stem_size, stride=2, dtype=self.dtype, axis_name=self.axis_name, name="stem"
        )
        x = nn.relu(stem(x, train))
        features = [x]
        x = nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        for stage, (width, depth) in enumerate(zip(config.widths, config.depths, strict=True)):
            for block in range(depth):
                stride = 2 if stage > 0 and block == 0 else 1
                name = f"stage{stage}_block{block}"
                x = ResidualBlock(width, stride, config.bottleneck, self.dtype, self.axis_name, name=name)(x, train)
            features.append(x)
        return features
