"""The loss and the augmentation with which the network is trained."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cytojax import ops
from cytojax.assays.heart.kernels import standardise_frames
from cytojax.assays.heart.settings import CLASSES, INPUT_SIZE_PX
from cytojax.models import SegNet, SegNetConfig
from cytojax.train.step import Loss, Task

_MAX_ZOOM = 1.3
_TONE_STRENGTH = 0.6
_UNWARPED_FRACTION = 0.4  # Warping smooths the noise, so some frames are left as they were recorded.
_DICE_LOSS_WEIGHT = 0.3


def build_task(config: SegNetConfig, class_weights: Sequence[float]) -> Task:
    """Return the task of a SegNet of `config`, whose batches are `(n, 160, 160)` normalised frames and labels."""
    loss = Loss(partial(_sum_loss_terms, class_weights=tuple(class_weights)), _compute_scores)
    return Task(SegNet(config), loss, _augment_example)


def encode_labels(labels: ArrayLike) -> Array:
    """Return `labels` one-hot along a new last axis. An ignored pixel is 0 in every class."""
    return jax.nn.one_hot(labels, len(CLASSES))


def _augment_example(key: Array, frame: Array, labels: Array) -> tuple[Array, Array]:
    """Return the network's input and one-hot targets from a random warp of `frame` and `labels`, and a random tone."""
    choice_key, warp_key, tone_key = jax.random.split(key, 3)
    channels = jnp.concatenate([frame[..., None], encode_labels(labels)], axis=-1)
    warped = ops.random_warp(warp_key, channels, size=INPUT_SIZE_PX, max_zoom=_MAX_ZOOM)
    channels = jnp.where(jax.random.bernoulli(choice_key, _UNWARPED_FRACTION), channels, warped)
    frame = ops.random_tone(tone_key, channels[..., 0], strength=_TONE_STRENGTH)
    return standardise_frames(frame), channels[..., 1:]


def _sum_loss_terms(logits: Array, targets: Array, *, class_weights: tuple[float, ...]) -> dict[str, Array]:
    """Return one example's sums for the weighted cross-entropy and the soft Dice of `logits` against `targets`.

    Weighting a class biases the network towards it, which would inflate the volumes. The cross-entropy therefore adds
    the logarithms of `class_weights` to the logits, so that the network's logits stay unbiased.
    """
    logits = logits.reshape(-1, len(CLASSES)).T.astype(jnp.float32)
    targets = targets.reshape(-1, len(CLASSES)).T.astype(jnp.float32)
    weights = jnp.array(class_weights)[:, None]
    is_labelled = targets.sum(axis=0, keepdims=True)
    chamber_probabilities = jax.nn.softmax(logits, axis=0)[1:] * is_labelled
    return {
        "cross_entropy": -jnp.sum(weights * targets * jax.nn.log_softmax(logits + jnp.log(weights), axis=0)),
        "weight": jnp.sum(weights * targets),
        "intersection": jnp.sum(chamber_probabilities * targets[1:], axis=1),
        "area": jnp.sum(chamber_probabilities + targets[1:], axis=1),
    }


def _compute_scores(totals: dict[str, Array]) -> dict[str, Array]:
    """Return the loss and the soft Dice from the `totals` of `_sum_loss_terms`."""
    dice = jnp.mean((2 * totals["intersection"] + 1) / (totals["area"] + 1))
    cross_entropy = totals["cross_entropy"] / jnp.maximum(totals["weight"], 1)
    return {"loss": cross_entropy + _DICE_LOSS_WEIGHT * (1 - dice), "soft_dice": dice}
