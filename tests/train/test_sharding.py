"""The layout over devices and hosts must not change the members."""

import json
import re
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytojax import train
from cytojax.train.loop import compile_step
from cytojax.train.sharding import BY_EXAMPLE, BY_MEMBER, EnsembleSharding, estimate_members_per_device

import toys
from helpers import run_on_hosts
from toys import flatten_members

CONFIG = train.TrainConfig(batch_size=4, schedule="constant")
BATCH = toys.sample_batch(np.random.default_rng(0), 4)
BATCH_HALVES = jax.tree.map(lambda array: array.reshape(2, 2, *array.shape[1:]), BATCH)
STEP = jax.jit(partial(train.train_step, task=toys.TASK, config=CONFIG), static_argnames="axis_name")


@jax.jit
def create_state(seed):
    return train.init_state(jax.random.key(seed), BATCH, task=toys.TASK, config=CONFIG)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Five members after five steps on one device."""
    return toys.fit_ensemble(tmp_path_factory.mktemp("reference"), members=5, devices=1)


@pytest.mark.parametrize(
    ("members", "devices", "members_per_device"), [(5, 8, 1), (5, 4, 1), (5, 4, 2), (5, 1, 3), (2, 8, 1), (1, 8, 1)]
)
def test_fit_gives_the_same_members_on_any_devices(tmp_path, reference, members, devices, members_per_device):
    trained = toys.fit_ensemble(tmp_path, members=members, devices=devices, members_per_device=members_per_device)
    np.testing.assert_allclose(
        flatten_members(trained.weights), flatten_members(reference.weights)[:members], atol=1e-5
    )
    np.testing.assert_allclose(trained.curves, reference.curves[:members], atol=1e-5)


@pytest.mark.parametrize(("members", "local_devices"), [(5, 2), (1, 1)], ids=["members", "one member on both"])
@pytest.mark.full
def test_fit_gives_the_same_members_on_two_processes(tmp_path, reference, members, local_devices):
    def build_arguments(coordinator, process_id):
        cluster = {"coordinator": coordinator, "processes": 2, "process_id": process_id}
        options = {"members": members, "local_devices": local_devices, "cluster": cluster}
        return toys.__file__, tmp_path, json.dumps(options)

    for output in run_on_hosts(build_arguments):
        weights = json.loads(output.splitlines()[-1])
        np.testing.assert_allclose(weights, flatten_members(reference.weights)[:members], atol=1e-5)


@pytest.mark.full
def test_fit_trains_sixty_four_distinct_members_on_eight_devices(tmp_path, reference):
    weights = flatten_members(toys.fit_ensemble(tmp_path, members=64, devices=8, members_per_device=4).weights)
    assert len(np.unique(weights, axis=0)) == 64
    np.testing.assert_allclose(weights[:5], flatten_members(reference.weights), atol=1e-5)


@pytest.mark.parametrize("members", [8, 2])
def test_compiled_step_never_communicates_between_members(members):
    sharding = EnsembleSharding.from_devices(jax.devices(), members, 4, 1)
    state = sharding.shard_members(create_state, BY_MEMBER)
    batch = sharding.shard_members(lambda _: BATCH, BY_EXAMPLE)
    program = compile_step(toys.TASK, CONFIG, sharding).lower(state, batch).compile().as_text()
    assert not re.search("all-gather|all-to-all|collective-|reduce-scatter", program)
    assert ("all-reduce" in program) == (members == 2)
    within_member = "mesh['members'=2,'data'=4] {'data'}"
    assert all(groups.startswith(within_member) for groups in program.split("replica_groups=")[1:])


@given(st.integers(1, 8), st.integers(1, 70), st.integers(1, 9), st.integers(1, 5))
def test_sharding_respects_the_memory_limit_and_divides_the_batch(device_count, members, batch_size, max_per_device):
    sharding = EnsembleSharding.from_devices(jax.devices()[:device_count], members, batch_size, max_per_device)
    assert 1 <= sharding.members_per_row <= max_per_device
    assert batch_size % sharding.mesh.shape["data"] == 0
    assert sharding.mesh.shape["members"] == min(members, device_count)


def test_members_per_device_is_proportional_to_memory():
    counts = [estimate_members_per_device(STEP, create_state(0), BATCH, limit) for limit in (None, 1, 10**6, 10**7)]
    assert counts[:2] == [1, 1]
    assert counts[3] == pytest.approx(10 * counts[2], rel=0.2)


@pytest.mark.parametrize("transform", [jax.vmap, jax.pmap])
def test_train_step_maps_over_members_and_over_batch_shards(transform):
    expected = [STEP(create_state(seed), BATCH)[0].weights for seed in range(2)]
    expected = flatten_members(jax.tree.map(lambda *leaves: np.stack(leaves), *expected))
    states = jax.device_get(jax.vmap(create_state)(np.arange(2)))
    members, _ = transform(STEP, in_axes=(0, None))(states, BATCH)
    np.testing.assert_allclose(flatten_members(members.weights), expected, atol=1e-5)

    sharded_step = transform(partial(STEP, axis_name="half"), in_axes=(None, 0), axis_name="half")
    replicas, _ = sharded_step(create_state(0), BATCH_HALVES)
    np.testing.assert_allclose(flatten_members(replicas.weights), expected[[0, 0]], atol=1e-5)


def test_sharded_gradient_equals_that_of_the_global_batch():
    """Adam's update does not depend on the gradient's scale, so this compares its first moment."""
    replicas, _ = jax.pmap(partial(STEP, axis_name="half"), "half", in_axes=(None, 0))(create_state(0), BATCH_HALVES)
    expected, _ = STEP(create_state(0), BATCH)
    np.testing.assert_allclose(
        np.asarray(replicas.optimiser[0].mu["head"]["kernel"])[0], expected.optimiser[0].mu["head"]["kernel"], atol=1e-6
    )
