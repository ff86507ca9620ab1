"""Run the pure training step in a custom loop under `pmap` and `vmap`, on two devices with two members each.

Command:   python recipes/own_loop.py
Hardware:  any. A CPU is split into two devices
Run time:  under a minute on two CPU cores
Expected:  each of the four losses falls to less than half, as the members learn to segment bright blobs.
"""

from functools import partial

import jax
import numpy as np
import optax
import tyro
from scipy import ndimage

from cytojax import runtime, train
from cytojax.models import ResNetConfig, UNet, UNetConfig

MEMBERS_PER_DEVICE = 2


def sample_batch(rng, batch_shape):
    """Return noisy `(*batch_shape, 32, 32, 1)` images of blobs, and their `(*batch_shape, 32, 32)` labels."""
    is_blob = ndimage.gaussian_filter(rng.normal(size=(*batch_shape, 32, 32)), 3, axes=(-2, -1)) > 0.05
    images = is_blob + rng.normal(0, 0.5, is_blob.shape)
    return images[..., None].astype(np.float32), is_blob.astype(np.int32)


def build_task():
    """Return a one-stage u-net with a cross-entropy loss."""
    encoder = ResNetConfig(stem_width=8, stem_size=3, widths=(8,), depths=(1,), bottleneck=False)
    model = UNet(UNetConfig(encoder=encoder, decoder=(8,), classes=2))
    return train.Task(model, train.Loss.mean(optax.softmax_cross_entropy_with_integer_labels))


def main(quick: bool = False):
    """Train four u-nets in a custom loop.

    Args:
        quick: Run 60 steps in place of 300.
    """
    runtime.enable_compilation_cache()
    jax.config.update("jax_num_cpu_devices", 2)
    task = build_task()
    config = train.TrainConfig(epochs=1, steps_per_epoch=60 if quick else 300, learning_rate=0.01)
    rng = np.random.default_rng(0)
    ensemble_shape = (jax.local_device_count(), MEMBERS_PER_DEVICE)

    # Both functions are written for one member. `vmap` maps them over a device's members, and `pmap` over devices.
    init_member = partial(train.init_state, batch=sample_batch(rng, [config.batch_size]), task=task, config=config)
    update_member = partial(train.train_step, task=task, config=config)
    init_ensemble = jax.pmap(jax.vmap(init_member))
    update_ensemble = jax.pmap(jax.vmap(update_member))

    state = init_ensemble(jax.random.split(jax.random.key(0), ensemble_shape))
    for step in range(config.steps_per_epoch):
        state, losses = update_ensemble(state, sample_batch(rng, [*ensemble_shape, config.batch_size]))
        if step % 10 == 0:
            print(f"step {step:<4}", *(f"{loss:.3f}" for loss in np.asarray(losses).ravel()))


if __name__ == "__main__":
    tyro.cli(main)
