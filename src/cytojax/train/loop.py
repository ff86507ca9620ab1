"""The training loop of an ensemble: groups of members, epochs, validation and checkpoints."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from cytojax.errors import InputError
from cytojax.runtime.inference import iter_batch_indices
from cytojax.runtime.progress import ProgressBar
from cytojax.runtime.storage import Uri, compute_digest
from cytojax.train.checkpoint_manager import MemberCheckpoints
from cytojax.train.config import TrainConfig
from cytojax.train.history import History
from cytojax.train.sharding import BY_EXAMPLE, BY_MEMBER, EnsembleSharding, estimate_members_per_device
from cytojax.train.step import Batch, Task, TrainState, compute_validation_totals, init_state, train_step

BatchSource = Callable[[np.random.Generator, int], Batch]
"""Samples a batch of the given size, as NumPy arrays. All its randomness must come from the generator."""
ValidationSet = Sequence[tuple[Any, Any]]
"""The inputs and targets of single examples, all of one shape."""
Initialiser = Callable[[int, Any], Any]
"""Maps a member's index and its random initial weights to the weights that it starts from."""

_MAX_SAVE_TIME_FRACTION = 0.05
_MAX_LOGGED_MEMBERS = 2


@dataclass(frozen=True)
class Trained:
    """The result of `fit`."""

    weights: Any
    """Each member's variables at its lowest validation loss, as NumPy arrays with a leading member axis."""
    members: list[dict[str, Any]]
    """Each member's `status`, `epochs` and `best_epoch`."""
    curves: pd.DataFrame
    """One row for each `member` and `epoch`, with `training_loss` and the validation scores."""

    def require_progress(self) -> None:
        """Raise `InputError` if no member completed an epoch with a finite loss."""
        if not any(member["best_epoch"] for member in self.members):
            raise InputError(
                "every member's loss turned NaN in its first epoch; lower --learning-rate, in a new directory"
            )


def fit(
    task: Task,
    source: BatchSource,
    validation: ValidationSet,
    config: TrainConfig,
    folder: Uri,
    *,
    start: Initialiser | None = None,
    identity: dict[str, Any] | None = None,
    devices: Sequence[Any] | None = None,
    members_per_device: int | None = None,
) -> Trained:
    """Train an ensemble, resuming from any checkpoints of the same run. With several hosts, each makes the same call.

    Args:
        task: The model, loss and augmentation.
        source: `source(rng, batch_size)` samples a batch of NumPy inputs and targets, using only `rng` for randomness.
        validation: `(inputs, targets)` of single examples, all of one shape.
        config: The hyperparameters, including the number of members.
        folder: The directory or URI for checkpoints, which every host can access.
        start: `start(member_index, weights)` replaces a member's random initial weights.
        identity: Further JSON values that distinguish this run from another, such as the origin of those weights.
        devices: The devices to train on. By default, all.
        members_per_device: How many members train at once on one device. By default, as many as fit in memory.

    Returns:
        Each member's best weights, its final status and the learning curves.

    Raises:
        InputError: `validation` is empty, or `folder` holds another run or other files.
    """
    if len(validation) == 0:
        raise InputError("validation is empty; training needs at least one validation example")
    devices = list(jax.devices() if devices is None else devices)
    has_accelerator = devices[0].platform != "cpu"
    first_batch = source(np.random.default_rng(config.seed), config.batch_size)
    digests = {"model": repr(task.model), "data": compute_digest((first_batch, validation[0], len(validation)))}
    checkpoints = MemberCheckpoints(folder, dataclasses.asdict(config) | digests | (identity or {}))
    if config.precision == "bfloat16" or (config.precision == "auto" and has_accelerator):
        task = task.with_model(dtype=jnp.bfloat16)

    # It runs once for each member, and optimising every layer's random number generator takes 20 times as long.
    create_state = jax.jit(
        partial(init_state, batch=first_batch, task=task, config=config),
        compiler_options={"xla_backend_optimization_level": 0},
    )
    abstract_state = create_state.eval_shape(jax.random.key(0))
    if members_per_device is None:
        memory_bytes = None
        if has_accelerator and config.members > len(devices):
            memory_bytes = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        step = partial(train_step, task=task, config=config)
        members_per_device = estimate_members_per_device(step, abstract_state, first_batch, memory_bytes)
    can_split_batch = hasattr(task.model, "axis_name") or "batch_stats" not in abstract_state.weights
    sharding = EnsembleSharding.from_devices(
        devices, config.members, config.batch_size if can_split_batch else 1, members_per_device
    )
    histories = [History(config, checkpoints.restore_history(member)) for member in range(config.members)]

    def load_member(member: int) -> dict[str, Any]:
        if histories[member].epochs:
            return checkpoints.restore_arrays(member, {"state": abstract_state, "best": abstract_state.weights})
        state = create_state(jax.random.fold_in(jax.random.key(config.seed), member))
        if start:
            state = state._replace(weights=start(member, state.weights))
        return {"state": state, "best": state.weights}

    unfinished = [member for member, history in enumerate(histories) if history.status == "training"]
    with ProgressBar("Training", config.members * config.epochs * config.steps_per_epoch) as progress_bar:
        trainer = _GroupTrainer(task, source, validation, config, sharding, checkpoints, histories, progress_bar)
        for offset in range(0, len(unfinished), sharding.capacity):
            trainer.train_group(unfinished[offset : offset + sharding.capacity], load_member)
    return _collect_results(checkpoints, histories, abstract_state.weights)


def _collect_results(checkpoints: MemberCheckpoints, histories: list[History], abstract_weights: Any) -> Trained:
    best_weights = []
    members = []
    rows = []
    for member, history in enumerate(histories):
        best_weights.append(checkpoints.restore_arrays(member, {"best": abstract_weights})["best"])
        members.append({"status": history.status, "epochs": len(history.epochs), "best_epoch": history.best_epoch})
        rows += [{"member": member, "epoch": epoch} | scores for epoch, scores in enumerate(history.epochs, 1)]
    return Trained(jax.tree.map(lambda *leaves: np.stack(leaves), *best_weights), members, pd.DataFrame(rows))


def compile_step(task: Task, config: TrainConfig, sharding: EnsembleSharding) -> Any:
    """Return the jitted `train_step` of `task` for a group of members laid out by `sharding`."""
    step = partial(train_step, task=task, config=config, axis_name=sharding.data_axis)
    return sharding.compile_for_group(step, BY_MEMBER, BY_EXAMPLE, donate=True)


@dataclass
class _GroupTrainer:
    """Trains one group of members after another to completion, with the same compiled programs."""

    task: Task
    source: BatchSource
    validation: ValidationSet
    config: TrainConfig
    sharding: EnsembleSharding
    checkpoints: MemberCheckpoints
    histories: list[History]
    progress_bar: ProgressBar

    def __post_init__(self) -> None:
        compile_for_group = self.sharding.compile_for_group
        compute_totals = partial(compute_validation_totals, task=self.task, axis_name=self.sharding.data_axis)
        self._step = compile_step(self.task, self.config, self.sharding)
        self._compute_totals = compile_for_group(compute_totals, BY_MEMBER, BY_EXAMPLE, BY_EXAMPLE)
        self._compute_scores = compile_for_group(self.task.loss.scores, BY_MEMBER)
        self._select_weights = compile_for_group(optax.tree.where, BY_MEMBER, BY_MEMBER, BY_MEMBER)

    def train_group(self, members: list[int], load_member: Callable[[int], dict[str, Any]]) -> None:
        """Train `members`, one in each slot, until all have stopped. A spare slot holds a frozen copy of the first."""
        member_by_slot = members + [members[0]] * (self.sharding.capacity - len(members))
        arrays = self.sharding.shard_members(lambda slot: load_member(member_by_slot[slot]), BY_MEMBER)
        state = arrays.pop("state")
        best_weights = arrays.pop("best")
        next_save_time = 0.0
        while active := self._get_active_histories(members):
            rate_scales = {slot: history.rate_scale for slot, history in active.items()}
            state = state._replace(rate_scale=self._shard_scalars(rate_scales))
            state, training_loss = self._run_epoch(state, member_by_slot, len(active))
            scores = self._compute_validation_scores(state.weights) | {"training_loss": training_loss}
            for rank, (slot, history) in enumerate(active.items()):
                history.epochs.append({name: float(values[slot]) for name, values in scores.items()})
                if rank < _MAX_LOGGED_MEMBERS or history.status != "training":
                    self.progress_bar.print_message(_format_epoch(members[slot], history))
            # A member that diverges in its first epoch has no best epoch, and keeps its last finite weights.
            has_improved = {slot: history.best_epoch in (len(history.epochs), None) for slot, history in active.items()}
            best_weights = self._select_weights(self._shard_scalars(has_improved), state.weights, best_weights)

            has_stopped = any(history.status != "training" for history in active.values())
            if has_stopped or self._is_due(next_save_time):
                save_start_time = time.monotonic()
                for slot, history in active.items():
                    member_arrays = self.sharding.fetch_member({"state": state, "best": best_weights}, slot)
                    self.checkpoints.save_member(members[slot], member_arrays, history.epochs)
                next_save_time = save_start_time + (time.monotonic() - save_start_time) / _MAX_SAVE_TIME_FRACTION

    def _get_active_histories(self, members: list[int]) -> dict[int, History]:
        """Return the histories of those `members` that are still training, by slot."""
        histories = (self.histories[member] for member in members)
        return {slot: history for slot, history in enumerate(histories) if history.status == "training"}

    def _is_due(self, deadline: float) -> bool:
        """Return whether `deadline` has passed on the host of slot 0, so that hosts with different clocks agree."""
        return bool(self.sharding.fetch_group(self._shard_scalars({0: time.monotonic() >= deadline}))[0])

    def _shard_scalars(self, value_by_slot: dict[int, Any]) -> jax.Array:
        return self.sharding.shard_members(lambda slot: np.float32(value_by_slot.get(slot, 0)), BY_MEMBER)

    def _run_epoch(
        self, state: TrainState, member_by_slot: list[int], active_count: int
    ) -> tuple[TrainState, np.ndarray]:
        """Return `state` after one epoch, and each slot's mean training loss."""
        config = self.config
        completed_epochs = sum(
            len(history.epochs) if history.status == "training" else config.epochs for history in self.histories
        )

        def sample_batch(slot: int, step: int) -> Batch:
            member = member_by_slot[slot]
            epoch = len(self.histories[member].epochs)
            return self.source(np.random.default_rng([config.seed, member, epoch, step]), config.batch_size)

        losses: list[jax.Array] = []
        for step in range(config.steps_per_epoch):
            batch = self.sharding.shard_members(partial(sample_batch, step=step), BY_EXAMPLE)
            jax.block_until_ready(losses[-1:])  # The host samples at most one batch ahead of the device.
            state, loss = self._step(state, batch)
            losses.append(loss)
            self.progress_bar.set_completed(completed_epochs * config.steps_per_epoch + active_count * (step + 1))
        return state, np.mean(self.sharding.fetch_group(losses), axis=0)

    def _compute_validation_scores(self, weights: Any) -> dict[str, np.ndarray]:
        """Return each score of the loss on the validation set, with one value for each slot of `weights`."""
        totals = None
        for indices, is_valid in iter_batch_indices(len(self.validation), self.config.batch_size):
            batch = jax.tree.map(lambda *rows: np.stack(rows), *(self.validation[index] for index in indices.tolist()))
            copies = [(batch, is_valid)] * self.sharding.capacity
            batch_totals = self._compute_totals(weights, *self.sharding.shard_members(copies.__getitem__, BY_EXAMPLE))
            totals = jax.block_until_ready(batch_totals if totals is None else optax.tree.add(totals, batch_totals))
        return self.sharding.fetch_group(self._compute_scores(totals))


def _format_epoch(member: int, history: History) -> str:
    suffix = "" if history.status == "training" else f" ({history.status})"
    return f"member {member} epoch {len(history.epochs)}: validation loss {history.epochs[-1]['loss']:.4f}{suffix}"
