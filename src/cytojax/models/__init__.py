"""Neural networks as Flax Linen modules.

Each network takes a frozen `…Config` whose defaults are the size in its paper. Variables are a plain tree of float32
arrays, and an ensemble is that tree with a leading member axis. Inputs have a leading batch axis, and images have their
channels last.

The convolutional networks (`UNet`, `ResNet`, `SegNet` and `SequenceNet`) use batch normalisation, so apply them with
`mutable="batch_stats"` when `train=True`. In training mode they have reverse-mode derivatives only: `jax.grad` and
`jax.vjp` work, and `jax.jvp` does not. `PatternNet` and `SequenceNet` also need `rngs={"dropout": key}` in training
mode, unless their dropout rate is 0.
"""

from cytojax.models.patterns import PatternNet, PatternNetConfig
from cytojax.models.resnet import ResNet, ResNetConfig
from cytojax.models.segnet import SegNet, SegNetConfig
from cytojax.models.sequences import SequenceNet, SequenceNetConfig
from cytojax.models.unet import UNet, UNetConfig

__all__ = [
    "PatternNet",
    "PatternNetConfig",
    "ResNet",
    "ResNetConfig",
    "SegNet",
    "SegNetConfig",
    "SequenceNet",
    "SequenceNetConfig",
    "UNet",
    "UNetConfig",
]
