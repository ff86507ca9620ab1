"""Apply a network to any number of inputs with one compiled shape, and apply an ensemble as one model."""

import collections
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_MAX_PENDING_BATCHES = 4


def iter_batch_indices(row_count: int, batch_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `batch_size` row indices at a time, and a mask that is false where they repeat the last row as padding."""
    for start in range(0, row_count, batch_size):
        indices = np.arange(start, start + batch_size)
        yield indices.clip(max=row_count - 1), indices < row_count


def apply_batched(
    function: Callable[[Any], Any], inputs: Any, *, batch_size: int, devices: Sequence[Any] | None = None
) -> Any:
    """Apply `function` to every row of `inputs`, in batches of one size so that it compiles once.

    The last batch is padded and its output trimmed. A few batches are dispatched ahead, so that the host prepares
    inputs while the device computes, and device memory does not grow with the number of rows.

    Args:
        function: Maps a batch to an array, or a tree of arrays, with one row for each input row. Usually jitted.
        inputs: A NumPy array, or a tree of them, with the `n` rows along the first axis. `n` may be 0.
        batch_size: Rows in each call. With `devices`, it is rounded up to a multiple of their number.
        devices: Local devices over which to shard each batch. By default, batches go to JAX's default device.

    Returns:
        The outputs of `function` as NumPy arrays, with `n` rows.

    >>> apply_batched(jax.jit(lambda batch: batch.sum(axis=1)), np.ones((5, 3)), batch_size=2).tolist()
    [3.0, 3.0, 3.0, 3.0, 3.0]
    """
    row_count = len(jax.tree.leaves(inputs)[0])
    if row_count == 0:  # One row of zeros determines the shapes of the empty outputs.
        inputs = jax.tree.map(lambda leaf: np.zeros((1, *leaf.shape[1:]), leaf.dtype), inputs)
    sharding = None
    if devices is not None:
        sharding = NamedSharding(Mesh(np.array(devices), "batch"), PartitionSpec("batch"))
        batch_size = math.ceil(batch_size / len(devices)) * len(devices)

    pending: collections.deque[Any] = collections.deque()
    outputs = []
    for indices, _ in iter_batch_indices(max(row_count, 1), batch_size):
        batch = jax.tree.map(operator.itemgetter(indices), inputs)
        pending.append(function(batch if sharding is None else jax.device_put(batch, sharding)))
        if len(pending) > _MAX_PENDING_BATCHES:
            outputs.append(jax.device_get(pending.popleft()))
    outputs += jax.device_get(list(pending))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:row_count], *outputs)


def map_members(function: Callable[..., Any], *stacked_arguments: Any) -> Any:
    """Map `function` over the leading member axis of `stacked_arguments`: `vmap` on accelerators, unrolled on a CPU."""

    # vmap turns convolutions into grouped ones, which a CPU runs several times slower than one member after another.
    def map_unrolled(*arguments: Any) -> Any:
        outputs = [function(*jax.tree.map(operator.itemgetter(index), arguments)) for index in range(member_count)]
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *outputs)

    member_count = len(jax.tree.leaves(stacked_arguments)[0])
    if member_count == 1:
        return map_unrolled(*stacked_arguments)
    return lax.platform_dependent(*stacked_arguments, cpu=map_unrolled, default=jax.vmap(function))


def apply_ensemble(
    apply: Callable[[Any, Any], Any], stacked_variables: Any, batch: Any, *, sequential: bool = False
) -> Any:
    """Apply every member of an ensemble to one batch. It is pure; call it inside `jax.jit`.

    Args:
        apply: `apply(variables, batch)` for one member, such as a Linen module's `apply`.
        stacked_variables: The members' variables, with a leading member axis.
        batch: The input that all members share.
        sequential: Loop over the members, so that compile time and the memory for activations are those of one
            member. It suits inference on inputs that fill a device alone; on a CPU, gradients through it are slow.

    Returns:
        The outputs of `apply`, with a leading member axis.

    >>> apply_ensemble(lambda scale, x: scale * x, jnp.array([1, 2]), jnp.array([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """

    def apply_member(variables: Any) -> Any:
        return apply(variables, batch)

    if sequential and len(jax.tree.leaves(stacked_variables)[0]) > 1:
        return lax.map(apply_member, stacked_variables)
    return map_members(apply_member, stacked_variables)
