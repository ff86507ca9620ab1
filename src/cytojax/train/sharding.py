"""Shard a group of ensemble members over the devices of any number of hosts."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cytojax.runtime.inference import map_members

MEMBER_AXIS = "members"
DATA_AXIS = "data"
BY_MEMBER = PartitionSpec(MEMBER_AXIS)
BY_EXAMPLE = PartitionSpec(MEMBER_AXIS, DATA_AXIS)
_REPLICATED = PartitionSpec()
_USABLE_MEMORY_FRACTION = 0.8


@dataclass(frozen=True)
class EnsembleSharding:
    """A `(members, data)` mesh. The arrays of a group have a leading axis of `capacity` slots, one for each member."""

    mesh: Mesh
    """Each row holds `members_per_row` members, and splits their batches between its devices."""
    members_per_row: int
    """The number of consecutive slots on each row."""

    @classmethod
    def from_devices(
        cls, devices: Sequence[Any], member_count: int, batch_size: int, max_members_per_device: int
    ) -> Self:
        """Assign `devices` to `member_count` members first, and use those left over to split `batch_size`."""
        is_multi_host = len({device.process_index for device in devices}) > 1
        # Every host must take part in a program, so across hosts no device is left out, and spare rows idle.
        column_count = max(
            count
            for count in range(1, batch_size + 1)
            if batch_size % count == 0
            and (count == 1 or count * member_count <= len(devices))
            and not (is_multi_host and len(devices) % count)
        )
        row_count = len(devices) // column_count
        if not is_multi_host:
            row_count = min(member_count, row_count)
        group_count = math.ceil(member_count / (row_count * max_members_per_device))
        grid = np.reshape(devices[: row_count * column_count], (row_count, column_count))
        return cls(Mesh(grid, (MEMBER_AXIS, DATA_AXIS)), math.ceil(member_count / (row_count * group_count)))

    @property
    def capacity(self) -> int:
        """The number of members that train together."""
        return self.mesh.shape[MEMBER_AXIS] * self.members_per_row

    @property
    def data_axis(self) -> str | None:
        """The name of the axis over which one member's devices communicate, if it has several."""
        return DATA_AXIS if self.mesh.shape[DATA_AXIS] > 1 else None

    def shard_members(self, get_tree: Callable[[int], Any], spec: PartitionSpec) -> Any:
        """Stack `get_tree(slot)` over all slots and shard it by `spec`. A host requests only the slots it holds."""
        sharding = NamedSharding(self.mesh, spec)
        local_slots = [
            slot
            for slot in range(self.capacity)
            if set(self.mesh.devices[slot // self.members_per_row]) & sharding.addressable_devices
        ]

        def assemble_leaf(*leaves: Any) -> jax.Array:
            leaf_by_slot = dict(zip(local_slots, map(np.asarray, leaves), strict=True))

            def build_shard(index: Any) -> np.ndarray:
                return np.stack([leaf_by_slot[slot][index[1:]] for slot in range(self.capacity)[index[0]]])

            return jax.make_array_from_callback((self.capacity, *np.shape(leaves[0])), sharding, build_shard)

        return jax.tree.map(assemble_leaf, *map(get_tree, local_slots))

    def compile_for_group(self, function: Callable[..., Any], *specs: PartitionSpec, donate: bool = False) -> Any:
        """Jit `function` of one member for a group whose arguments follow `specs`. `donate` donates the first."""
        mapped = jax.shard_map(
            functools.partial(map_members, function),
            mesh=self.mesh,
            in_specs=specs,
            out_specs=BY_MEMBER,
            check_vma=False,
        )
        return jax.jit(mapped, donate_argnums=0 if donate else ())

    def fetch_group(self, tree: Any) -> Any:
        """Return the small arrays of `tree` for all slots as NumPy, on every host."""
        return jax.device_get(jax.device_put(tree, NamedSharding(self.mesh, _REPLICATED)))

    def fetch_member(self, tree: Any, slot: int) -> Any:
        """Return one `slot` of `tree` as NumPy, on every host. No device holds more than one extra member."""
        if jax.process_count() > 1:
            return jax.device_get(self._broadcast_member(tree, slot))

        def copy_slot(leaf: jax.Array) -> np.ndarray:
            shard = next(shard for shard in leaf.addressable_shards if slot in range(self.capacity)[shard.index[0]])
            return np.array(np.asarray(shard.data)[slot % self.members_per_row])

        return jax.tree.map(copy_slot, tree)

    @functools.cached_property
    def _broadcast_member(self) -> Callable[..., Any]:
        def broadcast_slot(tree: Any, slot: jax.Array) -> Any:
            is_owner = lax.axis_index(MEMBER_AXIS) == slot // self.members_per_row
            masked = jax.tree.map(lambda leaf: jnp.where(is_owner, leaf[slot % self.members_per_row], 0), tree)
            return lax.psum(masked, MEMBER_AXIS)

        return jax.jit(
            jax.shard_map(broadcast_slot, mesh=self.mesh, in_specs=(BY_MEMBER, _REPLICATED), out_specs=_REPLICATED)
        )


def estimate_members_per_device(step: Callable[..., Any], state: Any, batch: Any, memory_bytes: int | None) -> int:
    """Return how many members can run `step(state, batch)` at once in `memory_bytes`.

    Without a limit, as on a CPU, the result is 1, because training members in turn is as fast there.
    """
    if memory_bytes is None:
        return 1
    usage: Any = jax.jit(step, donate_argnums=0).lower(state, batch).compile().memory_analysis()
    # Twice the arguments covers the best weights, and the copy that is made for a checkpoint.
    bytes_per_member = 2 * usage.argument_size_in_bytes + usage.temp_size_in_bytes
    return max(1, int(_USABLE_MEMORY_FRACTION * memory_bytes) // bytes_per_member)
