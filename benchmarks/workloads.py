"""cytojax's workloads for `speed.py`.

Each function takes a benchmark's inputs and returns a callable without arguments, which is what gets timed. It imports
only the part of cytojax that it needs, because the peak memory of its process is reported.
"""

import importlib
from functools import partial

import jax
import numpy as np

from cytojax import ops

_MAX_MEMBERS_PER_ACCELERATOR = 8


def _bind_on_device(function, *arrays):
    """Copy `arrays` to the device, and return a callable that applies `function` to them and blocks on the result."""
    arrays = jax.device_put(arrays)
    return lambda: jax.block_until_ready(function(*arrays))


def build_spot_maps(image):
    """Return a workload that computes the NCC and MSC maps of `image`."""
    return _bind_on_device(lambda image: tuple(ops.spot_maps(image)), image)


def build_spot_detection(image, ncc_threshold, msc_threshold):
    """Return a workload that computes the table of spots in `image` at fixed thresholds."""
    from cytojax.assays import spots

    settings = spots.Settings(ncc_threshold=ncc_threshold, msc_threshold=msc_threshold, intensity_span=255)
    return partial(spots.detect, image, settings)


def build_texture_features(volume, mask):
    """Return a workload that computes the 65 texture features of `volume` under `mask`."""
    from cytojax.assays import texture

    return partial(texture.extract_features, volume, mask)


def build_mixture_fits(tables, initial_parameters, iteration_count):
    """Return a workload that fits a Gaussian mixture to each of `tables`, and returns the log-likelihoods."""

    def fit_mixture(table, start):
        weights, _, _ = start
        mixture = ops.gmm_fit(
            jax.random.key(0), table, components=len(weights), start=start, iterations=iteration_count, tolerance=0
        )
        return mixture.log_likelihood

    if len(tables) == 1:
        return _bind_on_device(fit_mixture, tables[0], tuple(parameter[0] for parameter in initial_parameters))
    return _bind_on_device(jax.jit(jax.vmap(fit_mixture)), tables, initial_parameters)


def build_mahalanobis(table, mean, covariance):
    """Return a workload that computes the Mahalanobis distance of each row of `table`."""
    return _bind_on_device(ops.mahalanobis, table, mean, covariance)


def build_inference(name, weights, inputs, *, precision):
    """Return a workload that computes the logits of the paper-size network `name` for `inputs`."""
    from paper_networks import build_paper_network, compute_logits

    return _bind_on_device(jax.jit(partial(compute_logits, build_paper_network(name, precision))), weights, inputs)


def build_training_step(member_weights, images, labels, *, precision):
    """Return a workload that updates a u-net for each of `member_weights`, grouped as `train.fit` groups them."""
    import optax

    from cytojax import train
    from cytojax.train.sharding import BY_MEMBER, EnsembleSharding

    from paper_networks import build_paper_network

    loss = train.Loss.mean(optax.softmax_cross_entropy_with_integer_labels)
    task = train.Task(build_paper_network("u-net", precision), loss)
    config = train.TrainConfig(schedule="constant")
    device = jax.devices()[0]
    max_members_per_device = 1 if device.platform == "cpu" else _MAX_MEMBERS_PER_ACCELERATOR
    sharding = EnsembleSharding.from_devices([device], len(member_weights), len(images), max_members_per_device)

    init_state = jax.jit(partial(train.init_state, task=task, config=config))
    initial_state = init_state(jax.random.key(0), (images[:1], labels[:1]))
    member_states = [initial_state._replace(weights=weights) for weights in member_weights]
    group_states = [
        sharding.shard_members(member_states[offset:].__getitem__, BY_MEMBER)
        for offset in range(0, len(member_states), sharding.capacity)
    ]
    train_step = partial(train.train_step, task=task, config=config)
    update_group = sharding.compile_for_group(train_step, BY_MEMBER, BY_MEMBER, donate=True)

    def update_members():
        batch = sharding.shard_members(lambda _slot: (images, labels), BY_MEMBER)
        losses = []
        for index, state in enumerate(group_states):
            group_states[index], group_losses = update_group(state, batch)
            losses.append(group_losses)
        return np.concatenate(losses)

    return update_members


def build_pipeline(path, *, assay):
    """Return a workload that loads the model of `assay`, reads the TIFF at `path` and computes all of its tables."""
    import tifffile

    analyse = importlib.import_module(f"cytojax.assays.{assay}").analyse
    return lambda: len(analyse([tifffile.imread(path)]).tables())
