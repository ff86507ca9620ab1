"""The `cytojax` command. JAX, NumPy and pandas are imported only when a subcommand runs."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import tyro

from cytojax import assays
from cytojax.cli import analysis, training
from cytojax.errors import InputError

_INTERRUPTED_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line.

    Args:
        arguments: The arguments after the program's name. By default, those of the process.

    Returns:
        The exit status, which is 0 only if every input was measured.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print(f"cytojax {version('cytojax')}")
        return 0
    commands: dict[str, Any] = {
        "demo": analysis.run_demo,
        "info": analysis.print_file_info,
        **{name: analysis.build_assay_command(name) for name in assays.ASSAY_NAMES},
        "train": training.train_network,
        "evaluate": training.evaluate_model,
    }
    try:
        return tyro.extras.subcommand_cli_from_dict(
            commands,
            prog="cytojax",
            description="Measure cell and tissue health in microscope images. Start with: cytojax demo",
            args=arguments or ["--help"],
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
        )
    except (InputError, OSError) as error:
        analysis.print_errors(str(error).splitlines())
        return 1
    except KeyboardInterrupt:
        analysis.print_errors(["interrupted; run the same command to resume"])
        return _INTERRUPTED_STATUS
