"""A tiny network that trains in seconds. Run as a script, this module trains one ensemble and prints its weights."""

import itertools
import json
import os
import signal
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from cytojax import ops, runtime, train
from cytojax.models.layers import ConvNorm


class ToyModel(nn.Module):
    dtype: object = jnp.float32
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x, train):
        x = ConvNorm(4, dtype=self.dtype, axis_name=self.axis_name, name="hidden")(x, train)
        return nn.Dense(1, name="head")(nn.tanh(x))


def _augment_tone(key, image, target):
    return ops.random_tone(key, image), target


TASK = train.Task(ToyModel(), train.Loss.mean(optax.squared_error), _augment_tone)


def sample_batch(rng, count):
    images = rng.random((count, 6, 6, 1), np.float32)
    return images, 2 * images - 1


VALIDATION = list(zip(*sample_batch(np.random.default_rng(99), 5), strict=True))


def fit_ensemble(directory, *, source=sample_batch, devices=None, members_per_device=None, **config):
    """Train in `directory` on the first `devices` devices. `config` overrides fields of `TrainConfig`."""
    config = train.TrainConfig(**{"epochs": 1, "steps_per_epoch": 5, "batch_size": 4, "learning_rate": 0.02} | config)
    devices = jax.devices()[:devices]
    return train.fit(
        TASK, source, VALIDATION, config, directory, devices=devices, members_per_device=members_per_device
    )


def flatten_members(weights):
    """Return all `weights` as a matrix with one row for each member."""
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in jax.tree.leaves(weights)])


def _kill_before_file_operation(count):
    """Send SIGKILL to this process before its `count`-th change to the files of its checkpoints."""
    operation_numbers = itertools.count(1)

    def handle_event(event, arguments):
        is_change = event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir") and "member_" in str(arguments[0])
        if is_change and next(operation_numbers) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(handle_event)


if __name__ == "__main__":
    options = json.loads(sys.argv[2])
    jax.config.update("jax_num_cpu_devices", options.pop("local_devices", 1))
    runtime.Cluster(**options.pop("cluster", {})).join()
    _kill_before_file_operation(options.pop("kill_before", 0))
    print(json.dumps(flatten_members(fit_ensemble(sys.argv[1], **options).weights).tolist()))
