"""Measurements on disk, keyed by everything that they depend on. This is what lets a run resume."""

import contextlib
import functools
import hashlib
import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cattrs
import numpy as np

from cytojax.assays.common.pixel_quality import PixelQuality
from cytojax.io.outputs import write_atomically

_STRUCTURE_KEY = "structure"


class CacheEntry(NamedTuple):
    """A measurement on disk."""

    path: Path
    quality: PixelQuality


class MeasurementCache[M]:
    """A `directory` of `.npz` files, each with one dataclass of `measurement_type` and its `PixelQuality`."""

    def __init__(self, directory: Path, measurement_type: type[M]) -> None:
        self._directory = directory
        self._record_type = tuple[measurement_type, PixelQuality]  # type: ignore[valid-type]
        self._used_paths: set[Path] = set()

    def fetch_entry(self, files: list[Path], key: Any, measure: Callable[[], tuple[M, PixelQuality]]) -> CacheEntry:
        """Return the entry for `files` as they are now, the JSON `key` and this code, calling `measure` on a miss."""
        stats = {str(file.resolve()): file.stat() for file in files}
        stamps = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]
        digest = hashlib.sha256(json.dumps([_hash_source_code(), stamps, key], sort_keys=True).encode()).hexdigest()
        path = self._directory / f"{digest[:32]}.npz"
        self._used_paths.add(path)
        # A power cut can corrupt even a file that was renamed when complete. Reading verifies the checksums.
        with contextlib.suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            return CacheEntry(path, _read_record(path, self._record_type)[1])
        measurement, quality = measure()
        _write_record(path, (measurement, quality))
        return CacheEntry(path, quality)

    def open_measurements(self, entries: Sequence[CacheEntry]) -> Sequence[M]:
        """Return the measurements of `entries`, loaded on access so that memory does not grow with the study."""
        return _LazySequence(len(entries), lambda index: _read_record(entries[index].path, self._record_type)[0])

    def delete_unused(self) -> None:
        """Delete every entry that `fetch_entry` has not returned."""
        for path in set(self._directory.glob("*")) - self._used_paths:
            path.unlink()


class _LazySequence[T](Sequence[T]):
    """`length` items from `load_item`, of which only the most recent is kept."""

    def __init__(self, length: int, load_item: Callable[[int], T]) -> None:
        self._indices = range(length)
        self._load_item = functools.lru_cache(1)(load_item)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._load_item(item_index) for item_index in self._indices[index]]
        return self._load_item(self._indices[index])


_CONVERTER = cattrs.Converter()
_CONVERTER.register_structure_hook(np.ndarray, lambda array, _: array)


def _write_record(path: Path, record: Any) -> None:
    """Write the arrays in `record` as entries of an `.npz`, and the rest as JSON that refers to them by name."""
    arrays: dict[str, Any] = {}

    def encode_numpy(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        arrays[name] = value
        return {"__array__": name}

    arrays[_STRUCTURE_KEY] = np.frombuffer(
        json.dumps(_CONVERTER.unstructure(record), default=encode_numpy).encode(), np.uint8
    )
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read_record(path: Path, record_type: Any) -> Any:
    with np.load(path) as arrays:

        def decode_array(value: dict[str, Any]) -> Any:
            return arrays[value["__array__"]] if "__array__" in value else value

        return _CONVERTER.structure(json.loads(arrays[_STRUCTURE_KEY].tobytes(), object_hook=decode_array), record_type)


@functools.cache
def _hash_source_code() -> str:
    """Return a digest of the package's source, since installs from git share a version number."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
