"""Chunked arrays in tensorstore, for training sets that do not fit in memory."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorstore as ts

from cytojax.runtime.storage import resolve_path

_CHUNK_PX = 256
_MAX_OPEN_ARRAYS = 4096


def write_array(store_uri: str, name: str, array: np.ndarray) -> None:
    """Store a `(y, x, channels)` `array` as `name` under `store_uri`, in compressed chunks so that crops read few."""
    stored = ts.open(
        _build_spec(store_uri, name) | {"metadata": {"codecs": [{"name": "zstd"}]}},
        create=True,
        open=True,
        dtype=ts.dtype(array.dtype.name),
        shape=array.shape,
        chunk_layout=ts.ChunkLayout(chunk_shape=[_CHUNK_PX, _CHUNK_PX, array.shape[2]]),
    ).result()
    stored.write(array).result()


class StoredArrays(Sequence[Any]):
    """The arrays called `names` under `store_uri`, opened lazily. Pass a slice of one to `np.asarray` to read it."""

    def __init__(self, store_uri: str, names: Sequence[str]) -> None:
        @functools.lru_cache(_MAX_OPEN_ARRAYS)
        def open_array(name: str) -> Any:
            return ts.open(_build_spec(store_uri, name), read=True).result()

        self._names = names
        self._open_array = open_array

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        return self._open_array(self._names[index])


def _build_spec(store_uri: str, name: str) -> dict[str, Any]:
    if "://" in store_uri:
        return {"driver": "zarr3", "kvstore": f"{store_uri.rstrip('/')}/{name}/"}
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{resolve_path(store_uri)}/{name}/"}}
