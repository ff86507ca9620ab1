"""The recurrent classifier of axonal degeneration patterns of Palumbo et al., Cells 10:2539 (2021)."""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

_INPUT_GAIN = 4


@dataclass(frozen=True, kw_only=True)
class PatternNetConfig:
    """The architecture of a `PatternNet`. The defaults are the paper's size."""

    steps: int = 45
    """The number of histograms in a sequence. It is fixed, because the attention layer has an output for each."""
    width: int = 256
    """The size of the hidden state of each GRU layer."""
    layers: int = 3
    """The number of GRU layers in the encoder, and in the decoder."""
    classes: int = 4
    """The number of patterns."""
    dropout: float = 0.9
    """The dropout rate between GRU layers in training mode."""

    @classmethod
    def compact(cls) -> "PatternNetConfig":
        """Create the configuration of the shipped model.

        Returns:
            A configuration for sequences of 24 steps, with about 140,000 parameters.
        """
        return cls(steps=24, width=64, dropout=0.1)


class GRU(nn.Module):
    """Stacked GRU layers with PyTorch's equations and gate order. Flax's cell is several times slower on a CPU."""

    config: PatternNetConfig

    @nn.compact
    def __call__(
        self, x: Float[Array, "t n inputs"], states: Float[Array, "layers n width"], train: bool
    ) -> tuple[Float[Array, "t n width"], Float[Array, "layers n width"]]:
        """Run the sequence `x` from the initial `states`; return the last layer's outputs and the final states."""
        width = self.config.width
        final_states = []
        for layer, initial_state in enumerate(states):
            dropout_rate = self.config.dropout if layer > 0 else 0
            x = nn.Dropout(dropout_rate)(x, deterministic=not train)
            kernel = self.param(f"state{layer}_kernel", nn.initializers.orthogonal(), (width, 3 * width))
            bias = self.param(f"state{layer}_bias", nn.initializers.zeros, (1, 3 * width))
            projected_inputs = nn.Dense(3 * width, name=f"input{layer}")(x)
            final_state, x = lax.scan(partial(_update_gru_state, kernel, bias), initial_state, projected_inputs)
            final_states.append(final_state)
        return x, jnp.stack(final_states)


def _update_gru_state(kernel: ArrayLike, bias: ArrayLike, state: Array, projected_input: Array) -> tuple[Array, Array]:
    """Advance `state` by one step, and return it as both the carry and the output of `lax.scan`.

    The columns of `kernel`, `bias` and `projected_input` are ordered: reset gate, update gate, candidate state.
    """
    gate_columns = slice(None, 2 * state.shape[1])
    candidate_columns = slice(gate_columns.stop, None)
    projected_state = state @ kernel + bias
    gates = nn.sigmoid(projected_input[:, gate_columns] + projected_state[:, gate_columns])
    reset_gate, update_gate = jnp.split(gates, 2, axis=1)
    candidate = jnp.tanh(projected_input[:, candidate_columns] + reset_gate * projected_state[:, candidate_columns])
    new_state = candidate + update_gate * (state - candidate)
    return new_state, new_state


class PatternNet(nn.Module):
    """A GRU encoder–decoder with attention that classifies sequences of `cytojax.ops.transition_histograms`.

    It implements eqs. 8 to 14 of Palumbo et al., Cells 10:2539 (2021), except that the histograms `H` enter the encoder
    as `4·√H`. The decoder runs for `classes + 1` steps, and each step adds to the logits.
    """

    config: PatternNetConfig
    """The architecture."""

    @nn.compact
    def __call__(
        self, histograms: Float[Array, "n steps pairs"], train: bool = False
    ) -> tuple[Float[Array, "n classes"], Float[Array, "n width"]]:
        """Compute a logit for each pattern.

        Args:
            histograms: Non-negative float fractions of shape `(n, config.steps, pairs)`. The gradient with respect to
                an empty bin is not finite.
            train: Whether to apply dropout.

        Returns:
            The float32 logits, of shape `(n, config.classes)`, and the decoder's last output, an embedding of shape
            `(n, config.width)`.
        """
        config = self.config
        encoder = GRU(config, name="encoder")
        decoder = GRU(config, name="decoder")
        attention = nn.Dense(config.steps, use_bias=False, name="attention")
        input_projection = nn.Dense(config.width, use_bias=False, name="in")
        output_projection = nn.Dense(config.classes, use_bias=False, name="out")

        batch_size = len(histograms)
        states = jnp.zeros((config.layers, batch_size, config.width))
        logits = jnp.zeros((batch_size, config.classes))
        # The transitions that distinguish patterns are a few pixels in a thousand. The square root amplifies them.
        encoded, _ = encoder(_INPUT_GAIN * jnp.sqrt(histograms).swapaxes(0, 1), states, train)
        for _ in range(config.classes + 1):
            query = jnp.concatenate([states[-1], nn.relu(input_projection(nn.sigmoid(logits)))], axis=1)
            attention_weights = nn.softmax(attention(query))
            context = jnp.sum(attention_weights.T[..., None] * encoded, axis=0, keepdims=True)
            outputs, states = decoder(context, states, train)
            logits += output_projection(outputs[0])
        return logits, outputs[0]
