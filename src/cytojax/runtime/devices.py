"""The devices and hosts that JAX runs on, and its compilation cache.

JAX is imported inside each function, because the command line imports this module to print its help.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cytojax.errors import InputError

_MAX_ERROR_BYTES = 1024


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Start the same command on every host, with an output directory that all of them can access."""

    distributed: bool = False
    """Join the other hosts of a Slurm job, an MPI job or a TPU pod."""
    coordinator: str | None = None
    """Or join through the first host, at this host:port."""
    processes: int | None = None
    """With --coordinator, the number of processes."""
    process_id: int | None = None
    """With --coordinator, the index of this process, from 0."""

    def join(self) -> None:
        """Connect to the other hosts. Call this before any other use of JAX; it does nothing for one process.

        Raises:
            InputError: Only some of `coordinator`, `processes` and `process_id` are set.
        """
        import jax
        from jax.experimental import multihost_utils

        manual_options = (self.coordinator, self.processes, self.process_id)
        if None not in manual_options:
            # By default JAX listens on every interface, which processes on one machine do not need.
            is_loopback = str(self.coordinator).startswith(("127.", "localhost:"))
            jax.distributed.initialize(
                *manual_options,
                cluster_detection_method="deactivate",
                coordinator_bind_address=self.coordinator if is_loopback else None,
            )
        elif set(manual_options) != {None}:
            raise InputError(
                f"--coordinator ({self.coordinator}), --processes ({self.processes}) and "
                f"--process-id ({self.process_id}) must be given together"
            )
        elif self.distributed:
            jax.distributed.initialize()
        else:
            return
        # Gloo times out if the hosts reach their first collective more than 30 s apart.
        multihost_utils.sync_global_devices("joined")


def run_on_first_host(action: Callable[..., Any], *arguments: Any) -> None:
    """Call `action(*arguments)` on process 0 while the other processes wait.

    Raises:
        InputError: On every process, if `action` raised `InputError` or `OSError` in a run with several.
    """
    import jax
    import numpy as np
    from jax.experimental import multihost_utils

    if jax.process_count() == 1:
        action(*arguments)
        return
    message = b""
    if jax.process_index() == 0:
        try:
            action(*arguments)
        except (InputError, OSError) as error:
            message = str(error).encode()[:_MAX_ERROR_BYTES]
    received = multihost_utils.broadcast_one_to_all(np.frombuffer(message.ljust(_MAX_ERROR_BYTES), np.uint8))
    if cause := np.asarray(received, np.uint8).tobytes().decode(errors="replace").strip():
        raise InputError(cause)


def enable_compilation_cache() -> None:
    """Store compiled programs in the user's cache directory, unless JAX is configured with another.

    This changes process-wide JAX settings, so it is for commands and scripts. The library never calls it.
    """
    # XLA logs a spurious CPU-feature mismatch for each program that it loads from the cache.
    # Real failures are still raised as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # One thread can read an entry that another is still writing. JAX then recompiles the program.
    warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache_directory = Path(platformdirs.user_cache_dir("cytojax"), "jax")
        existing_ancestor = next(path for path in (cache_directory, *cache_directory.parents) if path.exists())
        if os.access(existing_ancestor, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(cache_directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def describe_devices() -> dict[str, str | int]:
    """Return the `platform`, `kind` and `count` of JAX's devices."""
    import jax

    device = jax.devices()[0]
    return {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()}
