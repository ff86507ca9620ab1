"""Write result files atomically, and replace only those that cytojax itself wrote."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from cytojax.errors import InputError

_UUID_HEX_LENGTH = 32
_TEMPORARY_NAME_GLOB = "." + "[0-9a-f]" * _UUID_HEX_LENGTH + ".partial*"
# The start of a cell that begins with =, +, - or @ and is not a plain number.
_FORMULA_START_PATTERN = r"^(?![+-]?\d*\.?\d+$)(?=\s*[=+\-@])"


@contextlib.contextmanager
def write_atomically(path: Path, suffix: str = "") -> Iterator[Path]:
    """Write a file or directory under a temporary name, and rename it if the block succeeds.

    Args:
        path: The destination. Its parent directories are created, and an existing file or directory is replaced.
        suffix: The suffix of the temporary name, for writers that choose a format by suffix.

    Yields:
        The temporary path, in the destination's directory. It does not exist yet.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial{suffix}")
    try:
        yield temporary_path
        if path.is_dir():
            _remove_path(path)
        temporary_path.replace(path)
    finally:
        _remove_path(temporary_path)


def _remove_path(path: Path) -> None:
    """Remove the file, link or directory tree at `path`, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class OutputDirectory:
    """The output directory of a run, with an index that distinguishes result files from the user's files.

    Args:
        path: The directory, which is created if necessary.
        assay: The name of the assay or command that writes the results.
        inputs: The inputs of the run. An earlier result that is now an input, such as an edited table used as the
            sample sheet, is treated as the user's file.

    Attributes:
        path: The directory.
        state_directory: The hidden subdirectory for the index and caches.

    Raises:
        InputError: If the directory holds the results of another assay.
    """

    def __init__(self, path: Path, assay: str, *, inputs: Sequence[Path] = ()) -> None:
        self.path = path
        self.state_directory = path / ".cytojax"
        self._assay = assay
        self._index_path = self.state_directory / "outputs.jsonl"
        input_paths = {input_path.resolve() for input_path in inputs}
        self._previous_names = {name for name in self._read_index() if (path / name).resolve() not in input_paths}
        self._current_names: set[str] = set()
        self.state_directory.mkdir(parents=True, exist_ok=True)

    def claim_path(self, name: str) -> Path:
        """Record a file as a result of this run.

        Args:
            name: The file's path relative to the directory.

        Returns:
            The path to write to.

        Raises:
            InputError: If the path exists and is not a result of cytojax.
        """
        path = self.path / name
        if name not in self._previous_names and name not in self._current_names:
            if os.path.lexists(path):
                raise InputError(
                    f"{path} already exists and is not a result that can be replaced; move it or give another --out"
                )
            with self._index_path.open("a", encoding="utf-8") as file:
                # The leading newline ends any partial entry that a killed run left.
                file.write("\n" + self._format_index_entry(name))
        self._current_names.add(name)
        return path

    def write_text(self, name: str, text: str) -> None:
        """Claim a file, and write it atomically in UTF-8.

        Args:
            name: The file's path relative to the directory.
            text: The content.
        """
        with write_atomically(self.claim_path(name)) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Claim a file, and write it atomically as CSV.

        Args:
            name: The file's path relative to the directory.
            table: The content, which `format_csv` formats.
        """
        self.write_text(name, format_csv(table))

    def remove_results(self, *names: str) -> None:
        """Claim files, and delete the versions that an earlier run wrote.

        Args:
            *names: The files' paths relative to the directory.
        """
        for name in names:
            _remove_path(self.claim_path(name))

    def drop_stale(self) -> None:
        """Delete the earlier results that this run did not claim, and the temporary files of killed runs."""
        for name in self._previous_names - self._current_names:
            if self.path.resolve() in (self.path / name).resolve().parents:
                _remove_path(self.path / name)
        for directory in {(self.path / name).parent for name in self._current_names}:
            for leftover_path in directory.glob(_TEMPORARY_NAME_GLOB):
                _remove_path(leftover_path)
        with write_atomically(self._index_path) as temporary_path:
            entries = map(self._format_index_entry, sorted(self._current_names))
            temporary_path.write_text("\n".join(entries), encoding="utf-8")
        self._previous_names = set()

    def _format_index_entry(self, name: str) -> str:
        """Format the line of the index that records the result `name`."""
        return json.dumps([self._assay, name])

    def _read_index(self) -> list[str]:
        """Return the names of earlier results, without partial entries, and check that this assay wrote them."""
        if not self._index_path.exists():
            return []
        names = []
        for line in self._index_path.read_text(encoding="utf-8").splitlines():
            if line.endswith("]"):
                assay, name = json.loads(line)
                if assay != self._assay:
                    raise InputError(f"{self.path} holds the results of {assay}; give another --out")
                names.append(name)
        return names


def format_csv(table: pd.DataFrame) -> str:
    """Format a table as CSV that a spreadsheet cannot execute.

    Args:
        table: The table. Its index is not written.

    Returns:
        The CSV text, with floats to 7 significant digits. Text that starts with `=`, `+`, `-` or `@` and is not a plain
        number is prefixed with an apostrophe.
    """
    escaped_columns = {
        name: table[name].astype("string").str.replace(_FORMULA_START_PATTERN, "'", regex=True)
        for name in table.select_dtypes(exclude=["number", "bool"])
    }
    return table.assign(**escaped_columns).to_csv(index=False, float_format="%.7g", lineterminator="\n")
