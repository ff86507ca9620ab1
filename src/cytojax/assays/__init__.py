"""The assays, one package each. Listing a package here gives it a command, a runner and a part in the demo."""

import importlib

from cytojax.assays.common.command import CommandSpec

ASSAY_NAMES = ("spots", "texture", "axons", "apoptosis", "heart")


def get_command_spec(name: str) -> CommandSpec:
    """Return `COMMAND` from the `settings` module of the assay `name`, which imports neither JAX nor NumPy."""
    return importlib.import_module(f"{__name__}.{name}.settings").COMMAND
