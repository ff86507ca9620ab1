"""The pure, jitted functions that apply an ensemble of SegNets to frames."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cytojax.assays.heart.settings import ATRIUM_LABEL, VENTRICLE_LABEL
from cytojax.models import SegNet
from cytojax.runtime.inference import apply_ensemble


def standardise_frames[A: (np.ndarray, Array)](frames: A) -> A:
    """Convert `(..., y, x)` `frames` with intensities from 0 to 1 to the network's `(..., y, x, 1)` input."""
    return (4 * frames - 1)[..., None]


@jax.jit(static_argnames="network")
def predict_lumen(stacked_variables: Any, frames: Array, *, network: SegNet) -> tuple[Array, Array]:
    """Predict where the lumens are, from the mean of the members' class probabilities.

    Args:
        stacked_variables: The variables of `network`, with a leading member axis.
        frames: `(n, y, x)` float32 intensities from about 0 to 1.
        network: The architecture.

    Returns:
        The `(n, y, x)` probability that a pixel is in either lumen, and the label of its more probable chamber.
    """

    def predict_member(variables: Any, inputs: Array) -> tuple[Array, Array]:
        background, atrium, ventricle = jnp.moveaxis(jnp.asarray(network.apply(variables, inputs)), -1, 0)
        lumen_probability = 1 - 1 / (1 + jnp.exp(atrium - background) + jnp.exp(ventricle - background))
        # This equals P(atrium) - P(ventricle), in a form whose sign is exactly that of the logits' difference.
        atrium_margin = lumen_probability * jnp.tanh((atrium - ventricle) / 2)
        return lumen_probability, atrium_margin

    lumen_probability, atrium_margin = apply_ensemble(predict_member, stacked_variables, standardise_frames(frames))
    return lumen_probability.mean(axis=0), jnp.where(atrium_margin.mean(axis=0) > 0, ATRIUM_LABEL, VENTRICLE_LABEL)


@jax.jit(static_argnames="network")
def predict_labels(stacked_variables: Any, frames: Array, thresholds: Array, *, network: SegNet) -> Array:
    """Label the pixels whose lumen probability exceeds the threshold of their more probable chamber.

    Args:
        stacked_variables: The variables of `network`, with a leading member axis.
        frames: `(n, y, x)` float32 intensities from about 0 to 1.
        thresholds: `(2,)` lumen probabilities, for the atrium and the ventricle.
        network: The architecture.

    Returns:
        `(n, y, x)` uint8 labels: 0 background, 1 atrium and 2 ventricle.
    """
    lumen_probability, chamber_labels = predict_lumen(stacked_variables, frames, network=network)
    atrium_threshold, ventricle_threshold = thresholds
    threshold = jnp.where(chamber_labels == ATRIUM_LABEL, atrium_threshold, ventricle_threshold)
    return jnp.where(lumen_probability > threshold, chamber_labels, 0).astype(jnp.uint8)
