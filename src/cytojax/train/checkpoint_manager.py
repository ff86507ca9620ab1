"""The checkpoints of an unfinished run. Each member is saved separately, so a run resumes on any devices."""

import json
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from cytojax.errors import InputError
from cytojax.runtime import storage
from cytojax.runtime.devices import run_on_first_host
from cytojax.runtime.storage import Uri


class MemberCheckpoints:
    """One Orbax `CheckpointManager` for each member, in `<uri>/member_<index>`, with the epoch as the step.

    The first host writes, and any host reads without the others. Every host must construct this and call `save_member`.

    Args:
        uri: An empty directory, or one that holds the same run.
        identity: The JSON values that distinguish this run from another.

    Raises:
        InputError: `uri` holds another run or other files.
    """

    def __init__(self, uri: Uri, identity: dict[str, Any]) -> None:
        self._directory = storage.resolve_path(uri)
        self._identity = identity
        self._identity_path = self._directory / "identity.json"
        run_on_first_host(self._claim_directory)

    def restore_history(self, member: int) -> list[dict[str, float]]:
        """Return the scores of each saved epoch of `member`, or an empty list if it has no checkpoint."""
        if not (self._directory / f"member_{member}").exists():
            return []
        with self._open_manager(member, read_only=True) as manager:
            if manager.latest_step() is None:
                return []
            return manager.restore(None, args=ocp.args.Composite(history=ocp.args.JsonRestore()))["history"]["epochs"]

    def restore_arrays(self, member: int, structure: Any) -> Any:
        """Return, as NumPy, the arrays of the latest checkpoint of `member` that the tree `structure` has."""
        restore_args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), structure)
        request = ocp.args.PyTreeRestore(structure, restore_args=restore_args, partial_restore=True)
        with self._open_manager(member, read_only=True) as manager:
            return manager.restore(None, args=ocp.args.Composite(arrays=request))["arrays"]

    def save_member(self, member: int, arrays: Any, epochs: list[dict[str, float]]) -> None:
        """Save the NumPy `arrays` and the scores `epochs` of `member`, and then delete its previous checkpoint."""

        def write_checkpoint() -> None:
            self._verify_identity()
            items = ocp.args.Composite(
                arrays=ocp.args.PyTreeSave(arrays), history=ocp.args.JsonSave({"epochs": epochs})
            )
            with self._open_manager(member, read_only=False) as manager:
                manager.save(len(epochs), args=items)

        run_on_first_host(write_checkpoint)

    def _open_manager(self, member: int, *, read_only: bool) -> ocp.CheckpointManager:
        """Return a manager for `member` that synchronises with no other process."""
        directory = self._directory / f"member_{member}"
        if not read_only:
            directory.mkdir(parents=True, exist_ok=True)
        process = jax.process_index()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=None if read_only else 1,
            create=False,
            cleanup_tmp_directories=not read_only,
            enable_async_checkpointing=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                primary_host=process, active_processes={process}, barrier_sync_key_prefix=f"process_{process}"
            ),
        )
        return ocp.CheckpointManager(directory, options=options)

    def _claim_directory(self) -> None:
        if storage.has_files(self._directory) and not self._identity_path.exists():
            raise InputError(f"{self._directory} holds other files; train in an empty directory")
        if any(self._directory.glob("member_*")):
            self._verify_identity()
        else:  # A run that failed before its first checkpoint, as for lack of memory, left nothing to protect.
            storage.write_text(self._identity_path, json.dumps(self._identity, indent=2))

    def _verify_identity(self) -> None:
        require_same_run(self._directory, json.loads(self._identity_path.read_text()), self._identity)


def require_same_run(uri: Uri, stored: dict[str, Any], requested: dict[str, Any]) -> None:
    """Raise `InputError` unless `requested` agrees with every entry of the identity `stored` at `uri`."""
    requested = json.loads(json.dumps(requested))
    if changed := [name for name, value in stored.items() if value != requested.get(name)]:
        raise InputError(f"{uri} holds another run, with other {', '.join(changed)}; give another directory")
