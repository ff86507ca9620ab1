"""The training task of the segmentation network: its loss and its augmentation."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cytojax import ops
from cytojax.assays.axons.kernels import standardise_intensity
from cytojax.assays.axons.labels import AXON, BACKGROUND, FOREGROUND_CLASSES, TARGET_SCALE, UNION
from cytojax.assays.axons.settings import PRESETS, Preset
from cytojax.models import UNet, UNetConfig
from cytojax.train.step import Loss, Task

# The Dice terms are for axons, swellings, fragments and the foreground, in that order.
_RARE_TERMS = slice(1, 3)
_FOREGROUND_TERM = 3
_DICE_SMOOTHING_PX = 60
_CROP_DICE_WEIGHT = 0.4


class _LossSums(NamedTuple):
    """The sums over one crop, or over a batch, from which the loss is computed. Ignored pixels are in none."""

    cross_entropy: Array
    labelled_area: Array
    crop_count: Array
    intersections: Array
    """For each Dice term, the sum of the probability times the target."""
    predicted_areas: Array
    target_areas: Array
    crop_dice_losses: Array
    """The smoothed Dice loss of each single crop, for swellings and for fragments."""
    thresholded_intersection: Array
    """The foreground's intersection, with the probability thresholded at 0.5."""
    thresholded_area: Array


def segmentation_task(config: UNetConfig, preset: Preset = PRESETS["compact"]) -> Task:
    """Build the model, loss and augmentation with which `train` fits a u-net, for use with `train.fit`.

    A batch is `(n, y, x, channels)` square images normalised to about 0 to 1, and their `(n, y, x, 5)` targets: the
    probability of each class and of `UNION`, from 0 to 255. An ignored pixel has 0 in all five.

    Args:
        config: The architecture.
        preset: The crop size, the augmentation and the choice of loss.

    Returns:
        The task. Its scores are `loss` and `foreground_f1`.
    """
    loss = Loss(_compute_loss_sums, partial(_compute_scores, with_dice=preset.is_balanced))
    return Task(UNet(config), loss, partial(_augment_example, preset=preset))


def compute_source_px(preset: Preset) -> int:
    """Return the side of the square that contains a crop of `preset` under any rotation and zoom."""
    return 2 * math.ceil(preset.crop_px * preset.max_zoom / math.sqrt(2)) + 2


def _augment_example(key: Array, image: Array, targets: Array, *, preset: Preset) -> tuple[Array, Array]:
    """Return a standardised crop of `image` with a random warp and tone, and the same crop of `targets`."""
    choice_key, warp_key, tone_key = jax.random.split(key, 3)
    is_unwarped = jax.random.bernoulli(choice_key, preset.unwarped_fraction)
    size = preset.crop_px

    def extract_crop(array: Array) -> Array:
        warped = ops.random_warp(warp_key, array, size=size, max_degrees=preset.max_degrees, max_zoom=preset.max_zoom)
        start = (len(array) - size) // 2
        return jnp.where(is_unwarped, array[start : start + size, start : start + size], warped)

    toned = ops.random_tone(tone_key, extract_crop(image), strength=preset.tone_strength)
    return standardise_intensity(toned), extract_crop(targets)


def _compute_loss_sums(logits: Array, targets: Array) -> _LossSums:
    """Return the sums for one crop's `(y, x, 4)` `logits` and `(y, x, 5)` `targets`."""
    # With the classes on the first axis, every operation is vectorised along the pixels.
    logits, targets = (array.reshape(-1, array.shape[-1]).T.astype(jnp.float32) for array in (logits, targets))
    targets = targets / TARGET_SCALE
    class_log_probabilities = jax.nn.log_softmax(logits, axis=0)
    # The likelihood of UNION is that of any foreground class, so a binary mask favours none of them.
    union_log_probability = jax.nn.logsumexp(class_log_probabilities[AXON:], axis=0, keepdims=True)
    log_probabilities = jnp.concatenate([class_log_probabilities, union_log_probability])

    labelled_weight = targets.sum(axis=0)
    classified_weight = labelled_weight - targets[UNION]
    foreground_target = targets[AXON:].sum(axis=0)
    dice_probabilities = jnp.exp(log_probabilities[AXON:])
    dice_targets = jnp.concatenate([targets[AXON:UNION], foreground_target[None]])
    dice_weights = jnp.stack([classified_weight] * len(FOREGROUND_CLASSES) + [labelled_weight])
    intersections = jnp.sum(dice_probabilities * dice_targets, axis=1)
    predicted_areas = jnp.sum(dice_probabilities * dice_weights, axis=1)
    target_areas = dice_targets.sum(axis=1)
    total_areas = predicted_areas + target_areas
    thresholded = labelled_weight * (log_probabilities[UNION] > log_probabilities[BACKGROUND])
    return _LossSums(
        cross_entropy=-jnp.sum(targets * log_probabilities),
        labelled_area=labelled_weight.sum(),
        crop_count=jnp.ones(()),
        intersections=intersections,
        predicted_areas=predicted_areas,
        target_areas=target_areas,
        crop_dice_losses=((total_areas - 2 * intersections) / (total_areas + _DICE_SMOOTHING_PX))[_RARE_TERMS],
        thresholded_intersection=jnp.sum(thresholded * foreground_target),
        thresholded_area=thresholded.sum(),
    )


def _compute_scores(totals: _LossSums, *, with_dice: bool) -> dict[str, Array]:
    """Return the loss and the foreground's F1 for `totals`. Dice terms count only for classes that are present."""
    loss = totals.cross_entropy / jnp.maximum(totals.labelled_area, 1)
    if with_dice:
        is_present = totals.target_areas >= 1
        pooled_losses = 1 - 2 * totals.intersections / jnp.maximum(totals.predicted_areas + totals.target_areas, 1)
        loss += jnp.sum(pooled_losses * is_present) / jnp.maximum(is_present.sum(), 1)
        # Crowded crops dominate the pooled Dice. The per-crop term also penalises a false positive in an empty crop.
        loss += _CROP_DICE_WEIGHT * jnp.sum(totals.crop_dice_losses * is_present[_RARE_TERMS]) / totals.crop_count
    foreground_total = totals.thresholded_area + totals.target_areas[_FOREGROUND_TERM]
    return {"loss": loss, "foreground_f1": 2 * totals.thresholded_intersection / jnp.maximum(foreground_total, 1)}
