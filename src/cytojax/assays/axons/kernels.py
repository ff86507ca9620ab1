"""The pure array functions of the axon assay: input scaling, and the inference of both ensembles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from cytojax.models import PatternNet, PatternNetConfig, UNet, UNetConfig
from cytojax.runtime.inference import apply_ensemble

CLIP_RANGE = (-1.0, 3.0)
# ImageNet's statistics, averaged over its three colours.
INPUT_MEAN = 0.449
INPUT_STD = 0.226
_AXON_CHANNEL = 1


class InputScaling(NamedTuple):
    """The constants that map the grey levels of one image to the inputs of the segmentation network."""

    low: float
    """The grey level that is normalised to 0."""
    high: float
    """The grey level that is normalised to 1."""
    clip_range: Sequence[float]
    """The minimum and maximum normalised value."""
    mean: float
    """Subtracted from the normalised values."""
    std: float
    """Divides the result."""


def normalise_intensity(pixels: Any, low: float, high: float, clip_range: Sequence[float] = CLIP_RANGE) -> Any:
    """Map NumPy or JAX `pixels` so that `low` is 0 and `high` is 1, and clip them to `clip_range`. NaN becomes 0."""
    xp = pixels.__array_namespace__()
    return xp.nan_to_num((pixels - low) / xp.where(high > low, high - low, 1)).clip(*clip_range)


def standardise_intensity(pixels: Any, mean: float = INPUT_MEAN, std: float = INPUT_STD) -> Any:
    """Map normalised NumPy or JAX `pixels` to the inputs of the segmentation network."""
    return (pixels - mean) / std


@jax.jit(static_argnames=("config", "channel_count"))
def predict_classes(
    stacked_variables: Any,
    window: Float[ArrayLike, "y x c"],
    scaling: InputScaling,
    is_learned: Bool[ArrayLike, " classes"],
    *,
    config: UNetConfig,
    channel_count: int,
) -> Float[Array, "y x outputs"]:
    """Apply an ensemble of u-nets to one window.

    Args:
        stacked_variables: The members' variables, with a leading member axis.
        window: Raw grey levels with 1 or `channel_count` channels.
        scaling: The mapping from grey levels to inputs.
        is_learned: Whether the training labels distinguished each class. The probability of any other class is
            arbitrary, so it is added to that of the axon class.
        config: The architecture.
        channel_count: The number of input channels of the network.

    Returns:
        The members' mean probability of each class and, in a last channel, the largest standard deviation between
        the members of any class's probability.
    """
    normalised = normalise_intensity(window, scaling.low, scaling.high, scaling.clip_range)
    inputs = standardise_intensity(normalised, scaling.mean, scaling.std)
    batch = jnp.broadcast_to(inputs, (1, *inputs.shape[:2], channel_count))

    def predict_member(variables: Any, batch: Array) -> Array:
        probabilities = jax.nn.softmax(jnp.asarray(UNet(config).apply(variables, batch))[0])
        learned = jnp.where(jnp.asarray(is_learned)[None, None], probabilities, 0)
        unlearned_total = (probabilities - learned).sum(axis=-1, keepdims=True)
        return learned + unlearned_total * jax.nn.one_hot(_AXON_CHANNEL, config.classes)[None, None]

    probabilities = apply_ensemble(predict_member, stacked_variables, batch, sequential=True)
    disagreement = probabilities.std(axis=0).max(axis=-1, keepdims=True)
    return jnp.concatenate([probabilities.mean(axis=0), disagreement], axis=-1)


@jax.jit(static_argnames="config")
def predict_patterns(
    stacked_variables: Any, histograms: Float[ArrayLike, "n steps 16"], *, config: PatternNetConfig
) -> tuple[Float[Array, "n patterns"], Float[Array, "n features"]]:
    """Apply an ensemble of pattern networks to a batch of windows.

    Args:
        stacked_variables: The members' variables, with a leading member axis.
        histograms: Each window's label transitions, from `ops.transition_histograms`.
        config: The architecture.

    Returns:
        The members' mean probability of each pattern, and the decoder features of the first member. Features are
        not averaged, because the members' feature spaces are unrelated.
    """
    logits, features = apply_ensemble(PatternNet(config).apply, stacked_variables, histograms)
    return jax.nn.sigmoid(logits).mean(axis=0), features[0]
