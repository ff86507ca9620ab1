"""The loss and the augmentation with which the detector is trained."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cytojax import ops
from cytojax.assays.apoptosis.dataset import IGNORED, POSITIVE
from cytojax.assays.apoptosis.kernels import compress_intensity
from cytojax.models import SequenceNet, SequenceNetConfig
from cytojax.train.step import Loss, Task

_MAX_ZOOM = 1.2
_UNWARPED_PROBABILITY = 0.25  # Interpolation smooths the noise, so some sequences are left unwarped.
_TONE_STRENGTH = 0.6
_TIMING_LOSS_WEIGHT = 0.15


def compute_source_size(config: SequenceNetConfig) -> int:
    """Return the odd side of a square that contains a crop of `config` at any rotation and zoom."""
    return 2 * math.ceil(config.crop * _MAX_ZOOM / math.sqrt(2)) + 1


def build_detection_task(config: SequenceNetConfig) -> Task:
    """Build the task for `train.fit`: cross-entropy on the label, plus a Huber loss on the two times.

    Args:
        config: The architecture.

    Returns:
        A task whose batches are `(n, 5, size, size)` normalised sequences, where `size` is `compute_source_size`,
        and `(n, 3)` rows of `LabelledMovie.targets`.
    """
    loss = Loss(_compute_loss_terms, _compute_scores)
    return Task(SequenceNet(config), loss, partial(_augment_sequence, crop_px=config.crop))


def _augment_sequence(key: Array, frames: Array, targets: Array, *, crop_px: int) -> tuple[Array, Array]:
    """Randomly warp `frames` to `crop_px` and change their tone. The crop grid already shifts them by half a stride."""
    choice_key, warp_key, tone_key = jax.random.split(key, 3)
    start = (frames.shape[-1] - crop_px) // 2
    unwarped = frames[:, start : start + crop_px, start : start + crop_px]
    warped = ops.random_warp(warp_key, frames.transpose(1, 2, 0), size=crop_px, max_zoom=_MAX_ZOOM).transpose(2, 0, 1)
    frames = jnp.where(jax.random.bernoulli(choice_key, _UNWARPED_PROBABILITY), unwarped, warped)
    return compress_intensity(ops.random_tone(tone_key, frames, strength=_TONE_STRENGTH)), targets


def _compute_loss_terms(outputs: Array, targets: Array) -> dict[str, Array]:
    """Return the masked loss terms and counts of one sequence, from its three `outputs` and `targets`."""
    logit = outputs[0]
    label = targets[0]
    target_times = targets[1:]
    has_label = label != IGNORED
    has_times = jnp.isfinite(target_times[0])
    is_death = label == POSITIVE
    terms = {
        "cross_entropy": has_label * optax.sigmoid_binary_cross_entropy(logit, is_death),
        "correct_count": has_label & ((logit > 0) == is_death),
        "labelled_count": has_label,
        "timing_loss": has_times * optax.huber_loss(outputs[1:], jnp.nan_to_num(target_times)).sum(),
        "timed_count": has_times,
    }
    return optax.tree.cast(terms, jnp.float32)


def _compute_scores(totals: dict[str, Array]) -> dict[str, Array]:
    """Return the loss and the accuracy from the `totals` of `_compute_loss_terms` over a set of sequences."""
    labelled_count = jnp.maximum(totals["labelled_count"], 1)
    timed_count = jnp.maximum(totals["timed_count"], 1)
    return {
        "loss": totals["cross_entropy"] / labelled_count + _TIMING_LOSS_WEIGHT * totals["timing_loss"] / timed_count,
        "accuracy": totals["correct_count"] / labelled_count,
    }
