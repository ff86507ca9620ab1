"""The Conv-Transformer of Pulfer et al., eLife (2024), and the three baseline networks of that paper."""

import math
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cytojax.models.convolution import convolve_images
from cytojax.models.layers import BatchNorm

SequenceNetKind = Literal["transformer", "cnn", "cnn3d", "conv_lstm"]


@dataclass(frozen=True, kw_only=True)
class SequenceNetConfig:
    """The architecture of a `SequenceNet`. The defaults are the paper's size."""

    kind: SequenceNetKind = "transformer"
    """How frames are combined: by self-attention (`"transformer"`), by averaging their outputs (`"cnn"`), by
    convolutions along time (`"cnn3d"`), or by a convolutional LSTM (`"conv_lstm"`)."""
    crop: int = 59
    """The side of an input crop in pixels."""
    stem: tuple[int, int] = (3, 1)
    """The kernel size and the stride of the first convolution. The others are 3 × 3 with stride 1."""
    widths: tuple[int, ...] = (64, 128, 256)
    """The number of output channels of each convolution."""
    pooled: int = 3
    """The number of convolutions, from the first, that are followed by 2 × 2 max pooling."""
    padded: bool = True
    """Whether convolutions are padded with zeros. Without padding, a crop's features are a slice of its frame's."""
    token: int = 256
    """The size of the embedding of a frame. For `"cnn3d"` and `"conv_lstm"` there is one embedding of the sequence."""
    heads: int = 6
    """The number of attention heads of the transformer."""
    head_size: int = 64
    """The size of the queries, keys and values of each attention head."""
    depth: int = 1
    """The number of transformer layers."""
    dense: tuple[int, ...] = (1024, 512, 128, 64)
    """The widths of the fully connected layers that precede the output layer."""
    dropout: float = 0.3
    """The dropout rate after each convolution and each layer of `dense`, in training mode."""
    outputs: int = 3
    """The number of outputs. The apoptosis assay uses one for the logit of a cell death, and two for its timing."""

    @classmethod
    def compact(cls, kind: SequenceNetKind = "transformer") -> "SequenceNetConfig":
        """Create the configuration of the shipped models.

        Args:
            kind: How frames are combined; see the field `kind`.

        Returns:
            A configuration without padding or dropout for crops of 43 pixels. The transformer has about 200,000
            parameters.
        """
        return cls(
            kind=kind,
            crop=43,
            stem=(5, 2),
            widths=(16, 32, 48),
            pooled=1,
            padded=False,
            token=64,
            heads=4,
            head_size=16,
            depth=2,
            dense=(128, 64),
            dropout=0.0,
        )

    @property
    def stride(self) -> int:
        """The distance between adjacent features of `SequenceNet.encode`, in input pixels."""
        _, stem_stride = self.stem
        return stem_stride * 2**self.pooled

    @property
    def shares_features(self) -> bool:
        """Whether the features of a full frame contain those of every crop that starts at a multiple of `stride`."""
        return not self.padded and self.kind != "cnn3d"


class FrameConv(nn.Module):
    """A 2-D convolution with a bias, applied to each frame of a sequence."""

    features: int
    kernel_size: int
    stride: int
    padding: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        """Convolve `x`, of shape `(n, t, y, x, channels)`. `train` affects only the speed."""
        batch_size, frame_count, height, width, channel_count = x.shape
        kernel_shape = (self.kernel_size, self.kernel_size, channel_count, self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), kernel_shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        x, kernel, bias = (array.astype(self.dtype) for array in (x, kernel, bias))
        images = x.reshape(-1, height, width, channel_count)
        outputs = convolve_images(images, kernel, self.stride, self.padding, train) + bias[None, None, None]
        return outputs.reshape(batch_size, frame_count, *outputs.shape[1:])


class Encoder(nn.Module):
    """The convolutional stages, in the paper's order: convolution, ReLU, batch normalisation, dropout and pooling."""

    config: SequenceNetConfig
    dtype: DTypeLike
    axis_name: str | None

    @nn.compact
    def __call__(self, frames: Float[Array, "n t y x"], train: bool) -> Float[Array, "n t y2 x2 c"]:
        """Compute the feature map of each of `frames`."""
        config = self.config
        x = frames[..., None]
        for index, width in enumerate(config.widths):
            kernel_size, stride = config.stem if index == 0 else (3, 1)
            padding = kernel_size // 2 if config.padded else 0
            if config.kind == "cnn3d":
                x = _stack_adjacent_frames(x)
            x = nn.relu(FrameConv(width, kernel_size, stride, padding, self.dtype, name=f"conv{index}")(x, train))
            x = BatchNorm(axis_name=self.axis_name, name=f"norm{index}")(x, train)
            x = nn.Dropout(config.dropout)(x, deterministic=not train)
            if index < config.pooled:
                x = _pool_frames(x)
        return x


def _stack_adjacent_frames(x: Array) -> Array:
    """Concatenate the channels of each frame of `x` and its two neighbours, so that a 2-D convolution is a 3-D one."""
    padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    return jnp.concatenate([padded[:, :-2], x, padded[:, 2:]], axis=-1)


def _pool_frames(x: Array) -> Array:
    """Apply 2 × 2 max pooling to `x`, of shape `(n, t, y, x, channels)`, dropping an odd last row or column."""
    even_height, even_width = (size - size % 2 for size in x.shape[2:4])
    top_left, top_right, bottom_left, bottom_right = (
        x[:, :, row:even_height:2, column:even_width:2] for row in (0, 1) for column in (0, 1)
    )
    return jnp.maximum(jnp.maximum(top_left, top_right), jnp.maximum(bottom_left, bottom_right))


class Head(nn.Module):
    """The temporal model and the fully connected layers."""

    config: SequenceNetConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, features: Float[Array, "n t y x c"], train: bool) -> Float[Array, "n outputs"]:
        """Compute the outputs of each sequence from the `features` of its frames."""
        config = self.config
        batch_size, frame_count = features.shape[:2]
        if config.kind == "conv_lstm":
            features = self._run_conv_lstm(features)
        token_count = frame_count if config.kind in ("transformer", "cnn") else 1
        x = self._apply_dense(features.reshape(batch_size, token_count, -1), config.token, "token")
        if config.kind == "transformer":
            x = self._run_transformer(x).reshape(batch_size, 1, -1)
        for index, width in enumerate(config.dense):
            x = nn.relu(self._apply_dense(x, width, f"dense{index}"))
            x = nn.Dropout(config.dropout)(x, deterministic=not train)
        return self._apply_dense(x, config.outputs, "out").mean(axis=1).astype(jnp.float32)

    def _run_conv_lstm(self, features: Array) -> Array:
        """Return the hidden state of a convolutional LSTM after the last frame of `features`."""
        cell = nn.ConvLSTMCell(self.config.widths[-1], (3, 3), dtype=self.dtype, name="lstm")
        cell_state = hidden_state = jnp.zeros_like(features[:, 0])
        for frame in range(features.shape[1]):
            (cell_state, hidden_state), _ = cell((cell_state, hidden_state), features[:, frame])
        return hidden_state

    def _run_transformer(self, tokens: Array) -> Array:
        """Apply a pre-normalisation transformer with learned position embeddings to `(n, t, size)` `tokens`."""
        _, token_count, token_size = tokens.shape
        position_embeddings = self.param("position", nn.initializers.normal(0.5), (1, token_count, token_size))
        tokens += position_embeddings.astype(tokens.dtype)
        for layer in range(self.config.depth):
            tokens += self._apply_attention(self._apply_layer_norm(tokens, f"attend{layer}_norm"), layer)
            hidden = self._apply_layer_norm(tokens, f"feed{layer}_norm")
            hidden = nn.relu(self._apply_dense(hidden, 2 * token_size, f"widen{layer}"))
            tokens += self._apply_dense(hidden, token_size, f"narrow{layer}")
        return self._apply_layer_norm(tokens, "last_norm")

    def _apply_attention(self, tokens: Array, layer: int) -> Array:
        """Apply the multi-head self-attention of the given `layer` to `tokens`."""
        batch_size, token_count, token_size = tokens.shape
        head_count = self.config.heads
        head_size = self.config.head_size
        projected = self._apply_dense(tokens, 3 * head_count * head_size, f"project{layer}")
        query, key, value = (
            part.reshape(batch_size, token_count, head_count, head_size) for part in jnp.split(projected, 3, axis=-1)
        )
        # With five tokens, the matrices are too small for a matrix product to be faster than a broadcast and a sum.
        scores = jnp.sum(query[:, :, None] * key[:, None], axis=-1, keepdims=True) / math.sqrt(head_size)
        attended = jnp.sum(nn.softmax(scores, axis=2) * value[:, None], axis=2)
        return self._apply_dense(attended.reshape(batch_size, token_count, -1), token_size, f"merge{layer}")

    def _apply_dense(self, x: Array, features: int, name: str) -> Array:
        """Apply a fully connected layer with `features` outputs, whose variables are stored under `name`."""
        return nn.Dense(features, dtype=self.dtype, name=name)(x)

    def _apply_layer_norm(self, x: Array, name: str) -> Array:
        """Apply a layer normalisation whose variables are stored under `name`."""
        return nn.LayerNorm(use_fast_variance=False, dtype=self.dtype, name=name)(x)


class SequenceNet(nn.Module):
    """A classifier of short sequences of image crops: the Conv-Transformer of Pulfer et al., eLife (2024).

    `config.kind` also selects that paper's three baselines. A convolutional encoder processes the frames, and a head
    combines them. To apply either alone, pass `method="encode"` or `method="judge"` to `apply`. In training mode the
    network has reverse-mode derivatives only.
    """

    config: SequenceNetConfig
    """The architecture."""
    dtype: DTypeLike = jnp.float32
    """The dtype of the computation. The variables and the outputs remain float32."""
    axis_name: str | None = None
    """The name of a mapped axis over which the batch statistics are also averaged in training mode."""

    def setup(self) -> None:
        self.encoder = Encoder(self.config, self.dtype, self.axis_name)
        self.head = Head(self.config, self.dtype)

    def __call__(self, crops: Float[Array, "n t y x"], train: bool = False) -> Float[Array, "n outputs"]:
        """Compute the outputs of each sequence.

        Args:
            crops: Float sequences of shape `(n, t, config.crop, config.crop)`, with the `t` that initialised the model.
            train: Whether to apply dropout, normalise with the batch's statistics and update the running ones.

        Returns:
            Float32 outputs of shape `(n, config.outputs)`, without an activation function.
        """
        return self.head(self.encoder(crops, train), train)

    def encode(self, frames: Float[Array, "n t y x"]) -> Float[Array, "n t y2 x2 c"]:
        """Apply only the encoder, in inference mode.

        If `config.shares_features` is true, a full frame can be encoded once and sliced for all of its crops.

        Args:
            frames: Float crops or full frames, of shape `(n, t, y, x)`.

        Returns:
            Features of shape `(n, t, rows, columns, config.widths[-1])`, spaced `config.stride` input pixels apart.
        """
        return self.encoder(frames, train=False)

    def judge(self, features: Float[Array, "n t y x c"]) -> Float[Array, "n outputs"]:
        """Apply only the head, in inference mode.

        Args:
            features: The result of `encode` for crops, of shape `(n, t, rows, columns, config.widths[-1])`.

        Returns:
            Float32 outputs of shape `(n, config.outputs)`, without an activation function.
        """
        return self.head(features, train=False)
