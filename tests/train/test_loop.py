"""Learning, early stopping, divergence and resumption in `train.fit`."""

import itertools
import json
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cytojax import train
from cytojax.assays.axons import TrainSettings
from cytojax.errors import InputError
from cytojax.train import loop
from cytojax.train.history import History
from cytojax.train.step import build_optimiser

import toys
from toys import flatten_members

RUN_CONFIG = {"members": 2, "epochs": 3}


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return toys.fit_ensemble(tmp_path_factory.mktemp("uninterrupted"), devices=1, **RUN_CONFIG)


def build_history(losses, **config):
    return History(train.TrainConfig(**config), [{"training_loss": 1, "loss": loss} for loss in losses])


@jax.jit
def compute_validation_losses(weights):
    """Return the mean squared error of each member of `weights` on the validation set."""
    images, targets = map(jnp.stack, zip(*toys.VALIDATION, strict=True))
    return jax.vmap(lambda variables: jnp.mean((toys.ToyModel().apply(variables, images, False) - targets) ** 2))(
        weights
    )


@pytest.mark.parametrize(
    "options", [{}, {"precision": "bfloat16"}, {"optimiser": "lamb", "learning_rate": 0.1}], ids=str
)
def test_fit_learns_and_keeps_float32_weights(tmp_path, options):
    trained = toys.fit_ensemble(tmp_path, devices=1, epochs=4, steps_per_epoch=50, **options)
    assert trained.curves["loss"].min() < 0.02
    assert {leaf.dtype for leaf in jax.tree.leaves(trained.weights)} == {np.dtype("float32")}


def test_fit_returns_the_weights_of_the_best_epoch(tmp_path):
    trained = toys.fit_ensemble(
        tmp_path, devices=1, members=3, epochs=30, patience=2, learning_rate=0.5, schedule="constant"
    )
    best_losses = trained.curves.groupby("member")["loss"].min()
    np.testing.assert_allclose(compute_validation_losses(trained.weights), best_losses, rtol=1e-4)
    endings = [(member["status"], member["epochs"] - member["best_epoch"]) for member in trained.members]
    assert endings == [("stopped early", 2)] * 3


def test_each_plateau_halves_the_learning_rate():
    losses = [5, 4, 4, 4, 3, 3, 3, 3, 3]
    scales = [build_history(losses[:count], plateau_patience=2).rate_scale for count in range(3, 10)]
    assert scales == [1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125]
    assert build_history(losses, patience=4).rate_scale == 0


def test_paper_schedule_divides_the_learning_rate_by_ten_every_sixty_epochs():
    config = TrainSettings(preset="paper").build_config(example_count=33)
    assert (config.members, config.epochs, config.batch_size, config.steps_per_epoch) == (8, 180, 4, 9)
    optimiser = build_optimiser(config)
    _, updates = jax.lax.scan(
        lambda state, _: optimiser.update(1.0, state, 0.0)[::-1], optimiser.init(0.0), length=180 * 9
    )
    np.testing.assert_allclose(-updates, np.repeat([1e-3, 1e-4, 1e-5], 60 * 9), rtol=1e-3)


def test_diverged_member_keeps_its_best_weights_and_does_not_affect_others(tmp_path, uninterrupted):
    def sample_with_nan(rng, count):
        images, targets = toys.sample_batch(rng, count)
        is_corrupt = rng.bit_generator.seed_seq.entropy == [0, 1, 1, 2]  # The seed, member, epoch and step.
        return images * (np.nan if is_corrupt else 1), targets

    trained = toys.fit_ensemble(tmp_path, devices=2, source=sample_with_nan, **RUN_CONFIG)
    assert trained.members == [uninterrupted.members[0], {"status": "diverged", "epochs": 2, "best_epoch": 1}]
    np.testing.assert_allclose(
        flatten_members(trained.weights)[0], flatten_members(uninterrupted.weights)[0], atol=1e-6
    )
    first_epoch_loss = uninterrupted.curves.query("member == 1")["loss"].iloc[0]
    assert compute_validation_losses(trained.weights)[1] == pytest.approx(first_epoch_loss, rel=1e-4)


@pytest.mark.parametrize(
    ("interrupted_batch", "devices", "tolerance"), [(9, 1, 0), (24, 1, 0), (9, 8, 1e-5), (24, 3, 1e-5)]
)
def test_interrupted_run_resumes_on_any_devices(
    tmp_path, uninterrupted, monkeypatch, interrupted_batch, devices, tolerance
):
    monkeypatch.setattr(loop, "_MAX_SAVE_TIME_FRACTION", np.inf)
    batch_numbers = itertools.count()

    def sample_until_interrupted(rng, count):
        if next(batch_numbers) == interrupted_batch:
            raise KeyboardInterrupt
        return toys.sample_batch(rng, count)

    with pytest.raises(KeyboardInterrupt):
        toys.fit_ensemble(tmp_path, devices=1, source=sample_until_interrupted, **RUN_CONFIG)
    resumed = toys.fit_ensemble(tmp_path, devices=devices, source=sample_until_interrupted, **RUN_CONFIG)
    np.testing.assert_allclose(
        flatten_members(resumed.weights), flatten_members(uninterrupted.weights), atol=tolerance, rtol=0
    )
    assert devices > 1 or next(batch_numbers) < 1 + 30 + 7  # At most one epoch was repeated.
    assert [path.name for path in (tmp_path / "member_0").iterdir() if path.name.isdecimal()] == ["3"]


@pytest.mark.full
def test_run_killed_while_saving_resumes_to_the_same_weights(tmp_path, uninterrupted):
    kill_count = 0
    for operation_number in range(2, 100, 3):
        command = [sys.executable, toys.__file__, tmp_path, json.dumps(RUN_CONFIG | {"kill_before": operation_number})]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if process.returncode != -signal.SIGKILL:
            break
        kill_count += 1
    assert process.returncode == 0, process.stderr
    assert kill_count >= 4
    np.testing.assert_array_equal(np.float32(json.loads(process.stdout)), flatten_members(uninterrupted.weights))


def test_fit_never_overwrites_another_run(tmp_path):
    first = toys.fit_ensemble(tmp_path / "run", devices=1)
    with pytest.raises(InputError, match="other seed"):
        toys.fit_ensemble(tmp_path / "run", devices=1, seed=1)
    with pytest.raises(InputError, match="other data"):
        toys.fit_ensemble(tmp_path / "run", devices=1, source=lambda rng, count: toys.sample_batch(rng, count)[::-1])
    with pytest.raises(InputError, match="other files"):
        toys.fit_ensemble(tmp_path, devices=1)
    repeated = toys.fit_ensemble(tmp_path / "run", devices=1)
    np.testing.assert_array_equal(flatten_members(repeated.weights), flatten_members(first.weights))
