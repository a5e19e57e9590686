"""The `ganprior` command. A subcommand imports PyTorch only once its settings are read."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ganprior.errors import InputError, look_up
from lightning_modules.cli.console import console, show_error
from lightning_modules.stopping import Stopped, stoppable

COMMANDS = {
    "restore": "Restore your own damaged images.",
    "train-generator": "Train a GAN and its denoiser, and write the prior file.",
    "evaluate-solvers": "Sweep λ and score solvers on held-out images.",
    "dashboard": "Save W&B workspaces for training and evaluation.",
}

# How long an idle OpenMP thread spins. The usual 300,000 turns starve another command on the same
# cores. With these, two commands at once take twice as long as one, which loses nothing.
SPIN_COUNT = "1000"


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", SPIN_COUNT)  # It is read as PyTorch loads.
    with stoppable():
        try:
            with console():
                _run(command, rest)
        except Stopped as stop:
            return stop.report()
        except (InputError, OSError) as error:
            show_error(error)
            return 1
    return 0


def _run(command: str, arguments: Sequence[str]) -> None:
    if command in ("-h", "--help"):
        print("usage: ganprior COMMAND [--help] ...\n")
        print(*(f"  {name:18}{summary}" for name, summary in COMMANDS.items()), sep="\n")
        return
    look_up("command", command, COMMANDS)
    import_module(f"lightning_modules.cli.{command.replace('-', '_')}").run(arguments)


if __name__ == "__main__":
    sys.exit(main())
