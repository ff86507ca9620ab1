"""Paths, text files and Orbax array trees, on a local disk or at a URI such as `gs://bucket/model`."""

import hashlib
import os
from typing import Any

import jax
import numpy as np
from etils import epath

Uri = str | os.PathLike[str]
"""A local path, or a URI such as `gs://bucket/model`, which is passed to Orbax and tensorstore unchanged."""

_PARTIAL_SUFFIX = ".partial"


def resolve_path(uri: Uri) -> epath.Path:
    """Return `uri` as a path. A local one is made absolute, as Orbax requires."""
    return epath.Path(uri) if "://" in str(uri) else epath.Path(uri).resolve()


def has_files(directory: epath.Path) -> bool:
    """Return whether `directory` contains anything but the leftovers of an interrupted `write_text`."""
    return directory.exists() and any(not path.name.endswith(_PARTIAL_SUFFIX) for path in directory.iterdir())


def write_text(path: epath.Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.parent / (path.name + _PARTIAL_SUFFIX)
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)


def write_arrays(path: epath.Path, arrays: Any, metadata: dict[str, Any]) -> None:
    """Write a tree of NumPy `arrays` and its JSON `metadata` to `path` atomically. Every host must call this."""
    import orbax.checkpoint as ocp

    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), record=ocp.args.JsonSave(metadata))
        checkpointer.save(path, items, force=True)
    if jax.process_index() == 0:  # Orbax writes the absolute path into these files, which a shared model would leak.
        for marker in [*path.glob("commit_success.txt"), *path.glob("*/commit_success.txt")]:
            marker.write_text("Complete.")


def read_arrays(path: epath.Path) -> tuple[Any, dict[str, Any]]:
    """Return the arrays and the metadata that `write_arrays` wrote to `path`. One host may call this alone."""
    import orbax.checkpoint as ocp

    return ocp.PyTreeCheckpointHandler().restore(path / "arrays"), ocp.JsonCheckpointHandler().restore(path / "record")


def compute_digest(tree: Any) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of the shapes and values of the leaves of `tree`."""
    hasher = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        hasher.update(str(np.shape(leaf)).encode())
        hasher.update(np.ascontiguousarray(leaf).data)
    return hasher.hexdigest()[:16]
