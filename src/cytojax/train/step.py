"""The pure training step of one member. It works under `jit`, `vmap`, `pmap` and `shard_map`."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from cytojax.train.config import TrainConfig

Batch = tuple[Any, Any]
"""Inputs and targets, each an array or a tree of arrays with the examples along the first axis."""


class Loss(NamedTuple):
    """A loss in two parts, so that a ratio such as Dice is exact over several devices and over a validation set."""

    sums: Callable[[Any, Any], Any]
    """Maps one example's outputs and targets to a tree of arrays, which are summed over examples."""
    scores: Callable[[Any], dict[str, Array]]
    """Maps those totals to named scalars. `loss` is minimised, and the others are only reported."""

    @classmethod
    def mean(cls, loss: Callable[[Any, Any], Array]) -> "Loss":
        """Build the mean over examples of an element-wise loss.

        Args:
            loss: Maps one example's outputs and targets to an array of losses, such as `optax.squared_error`.
        """
        return cls(lambda *example: (loss(*example).mean(), 1.0), lambda totals: {"loss": totals[0] / totals[1]})


@dataclass(frozen=True)
class Task:
    """A model, its loss and its augmentation."""

    model: nn.Module
    """Called as `model(inputs, train)`. It needs `dtype` to train in bfloat16, and `axis_name` to sync batch norm."""
    loss: Loss
    """The objective and the validation scores."""
    augment: Callable[[Array, Any, Any], Batch] | None = None
    """Maps a key and one example's inputs and targets to those to train on. It runs on the device."""

    def with_model(self, **attributes: Any) -> Self:
        """Return the task with these `attributes` set on its model, skipping any that the model lacks."""
        supported = {name: value for name, value in attributes.items() if hasattr(self.model, name)}
        return dataclasses.replace(self, model=self.model.clone(**supported))


class TrainState(NamedTuple):
    """The state of one member."""

    weights: Any
    """The model's variables: its parameters and its batch statistics."""
    optimiser: Any
    """The optax state."""
    key: Array
    """The raw key data from which each step's augmentation and dropout keys are derived."""
    step: Array
    """The number of updates so far."""
    rate_scale: Array
    """Multiplies the scheduled learning rate. At 0 the member is frozen, which a non-finite loss also causes."""


def build_optimiser(config: TrainConfig) -> optax.GradientTransformation:
    """Return the optimiser that `config` describes, with its learning-rate schedule."""
    step_count = config.epochs * config.steps_per_epoch
    peak_rate = config.learning_rate
    # Adam's first steps move every weight by the full rate, whatever its gradient, so short runs warm up too.
    warmup_steps = max(20, step_count * 3 // 100)
    schedule = {
        "cosine": optax.warmup_cosine_decay_schedule(
            peak_rate / 25, peak_rate, warmup_steps, max(step_count, warmup_steps + 1), peak_rate / 100
        ),
        "steps": optax.exponential_decay(
            peak_rate, math.ceil(step_count / config.schedule_stages), 0.1, staircase=True
        ),
        "constant": peak_rate,
    }[config.schedule]
    if config.optimiser == "lamb":
        return optax.lamb(schedule, weight_decay=config.weight_decay)
    return optax.adamw(schedule, weight_decay=config.weight_decay)


def init_state(key: Array, batch: Batch, *, task: Task, config: TrainConfig) -> TrainState:
    """Initialise one member.

    Args:
        key: A JAX random key.
        batch: A batch before augmentation, which gives the input shapes.
        task: The model, loss and augmentation.
        config: The optimiser's hyperparameters.

    Returns:
        The state at step 0.
    """
    init_key, training_key = jax.random.split(key)
    inputs, _ = _augment_batch(init_key, batch, task, None)
    weights = task.model.init(init_key, jax.tree.map(jnp.asarray, inputs), False)
    optimiser_state = build_optimiser(config).init(weights["params"])
    return TrainState(weights, optimiser_state, jax.random.key_data(training_key), jnp.int32(0), jnp.float32(1))


def train_step(
    state: TrainState, batch: Batch, *, task: Task, config: TrainConfig, axis_name: str | None = None
) -> tuple[TrainState, Array]:
    """Update one member on one batch. All randomness derives from `state.key` and `state.step`.

    Args:
        state: The member's state.
        batch: Inputs and targets, with the examples along the first axis.
        task: The model, loss and augmentation.
        config: The optimiser's hyperparameters.
        axis_name: A mapped axis over which `batch` is sharded. The loss, the gradient and the batch statistics are
            then those of the global batch. Under `shard_map`, pass `check_vma=False`.

    Returns:
        The new state and the scalar loss. If the loss, the gradient or a batch statistic is not finite, the loss is
        NaN and the state is unchanged but for a `rate_scale` of 0.
    """
    task = task.with_model(axis_name=axis_name)
    augment_key, dropout_key = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step))
    inputs, targets = _augment_batch(augment_key, batch, task, axis_name)
    rngs = {"dropout": jax.random.fold_in(dropout_key, lax.axis_index(axis_name) if axis_name else 0)}

    def compute_loss(params: Any) -> tuple[Array, Any]:
        weights = {**state.weights, "params": params}
        outputs, statistics = task.model.apply(weights, inputs, True, rngs=rngs, mutable=["batch_stats"])
        return task.loss.scores(_sum_loss_terms(task, outputs, targets, None, axis_name))["loss"], statistics

    (loss, statistics), gradient = jax.value_and_grad(compute_loss, has_aux=True)(state.weights["params"])
    if axis_name:
        gradient = lax.pmean(gradient, axis_name)
    updates, optimiser_state = build_optimiser(config).update(gradient, state.optimiser, state.weights["params"])
    params = optax.apply_updates(state.weights["params"], optax.tree.scale(state.rate_scale, updates))
    updated = state._replace(
        weights={**state.weights, **statistics, "params": params}, optimiser=optimiser_state, step=state.step + 1
    )

    is_finite = jnp.isfinite(loss + sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves((gradient, statistics))))
    frozen = state._replace(rate_scale=jnp.zeros_like(state.rate_scale))
    return optax.tree.where(is_finite & (state.rate_scale > 0), updated, frozen), jnp.where(is_finite, loss, jnp.nan)


def compute_validation_totals(
    weights: Any, batch: Batch, is_valid: Array, *, task: Task, axis_name: str | None = None
) -> Any:
    """Return the totals of `task.loss.sums` in inference mode, over the examples of `batch` where `is_valid`."""
    inputs, targets = batch
    return _sum_loss_terms(task, task.model.apply(weights, inputs, False), targets, is_valid, axis_name)


def _sum_loss_terms(task: Task, outputs: Any, targets: Any, is_valid: Array | None, axis_name: str | None) -> Any:
    def sum_examples(terms: Array) -> Array:
        mask = None if is_valid is None else is_valid.reshape(-1, *[1] * (terms.ndim - 1))
        return jnp.sum(terms, axis=0, where=mask)

    totals = jax.tree.map(sum_examples, jax.vmap(task.loss.sums)(outputs, targets))
    return lax.psum(totals, axis_name) if axis_name else totals


def _augment_batch(key: Array, batch: Batch, task: Task, axis_name: str | None) -> Batch:
    """Augment each example with `key` folded with its global index, so that sharding `batch` changes nothing."""
    if task.augment is None:
        return batch
    local_size = len(jax.tree.leaves(batch)[0])
    indices = jnp.arange(local_size) + (local_size * lax.axis_index(axis_name) if axis_name else 0)
    return jax.vmap(task.augment)(jax.vmap(jax.random.fold_in, (None, 0))(key, indices), *batch)
