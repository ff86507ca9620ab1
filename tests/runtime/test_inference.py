import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytojax.runtime import apply_batched, apply_ensemble


@given(st.integers(0, 40), st.integers(1, 9))
def test_apply_batched_equals_one_call_and_uses_one_shape(row_count, batch_size):
    inputs = {"x": np.arange(2.0 * row_count).reshape(row_count, 2), "scale": np.arange(row_count)}
    batch_shapes = set()

    def scale_rows(batch):
        batch_shapes.add(batch["x"].shape)
        return batch["x"] * batch["scale"][:, None], -batch["scale"]

    scaled, negated = apply_batched(scale_rows, inputs, batch_size=batch_size)
    assert batch_shapes == {(batch_size, 2)}
    np.testing.assert_array_equal(scaled, inputs["x"] * inputs["scale"][:, None], strict=True)
    np.testing.assert_array_equal(negated, -inputs["scale"], strict=True)


def test_apply_batched_shards_each_batch_over_the_devices():
    devices = jax.devices()[1:4]
    shard_shapes = []

    def square_rows(batch):
        shard_shapes.append({shard.device: shard.data.shape for shard in batch.addressable_shards})
        return jax.jit(jnp.square)(batch)

    outputs = apply_batched(square_rows, np.arange(8, dtype=np.float32), batch_size=4, devices=devices)
    assert outputs.tolist() == [index**2 for index in range(8)]
    assert shard_shapes == [dict.fromkeys(devices, (2,))] * 2


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("member_count", [1, 3])
def test_apply_ensemble_equals_each_member_alone(member_count, sequential):
    rng = np.random.default_rng(0)
    kernels = rng.normal(size=(member_count, 4, 2)).astype(np.float32)
    batch = rng.normal(size=(5, 4)).astype(np.float32)

    @jax.jit
    def apply_members(variables):
        return apply_ensemble(lambda member, x: x @ member["kernel"], variables, batch, sequential=sequential)

    np.testing.assert_allclose(apply_members({"kernel": kernels}), batch @ kernels, atol=1e-5)


@pytest.mark.parametrize(("platform", "product_count"), [("cpu", 3), ("cuda", 1), ("tpu", 1)])
def test_apply_ensemble_is_unrolled_only_on_a_cpu(platform, product_count):
    traced = jax.jit(lambda kernels, batch: apply_ensemble(jnp.matmul, kernels, batch)).trace(
        jnp.ones((3, 2, 4)), jnp.ones((4, 5))
    )
    assert traced.lower(lowering_platforms=(platform,)).as_text().count("dot_general") == product_count
