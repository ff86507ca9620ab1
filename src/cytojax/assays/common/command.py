"""What the command line needs to know of an assay before it imports JAX."""

import pkgutil
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class NoAnnotationFiles:
    """The annotation files of an assay that takes none."""


@dataclass(frozen=True, kw_only=True)
class CommandSpec:
    """An assay's command. Each assay defines one as `COMMAND` in its `settings.py`."""

    assay_class: str
    """The `Assay` as `module:Class`. It is imported only when the command runs."""
    settings_type: type
    """A frozen dataclass with a `control` field. Its fields are options, and their docstrings are the help."""
    summary: str
    """One sentence for `cytojax --help`."""
    example: str
    """A full command line."""
    input_help: str
    """What the positional arguments may be."""
    annotation_files_type: type = NoAnnotationFiles
    """A frozen dataclass of optional paths such as `--masks`, which `Assay.read_annotations` receives."""

    def load_assay_class(self) -> Any:
        """Import and return `assay_class`."""
        return pkgutil.resolve_name(self.assay_class)
