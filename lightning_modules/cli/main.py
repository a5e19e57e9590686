"""The `ganprior` command. A subcommand imports PyTorch only once its settings are read."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from ganprior.errors import InputError, look_up

COMMANDS = {
    "restore": "Restore your own damaged images.",
    "train-generator": "Train a GAN and its denoiser, and write the prior file.",
    "evaluate-solvers": "Sweep λ and score solvers on held-out images.",
    "dashboard": "Save W&B workspaces for training and evaluation.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: ganprior COMMAND [--help] ...\n")
        print(*(f"  {name:18}{summary}" for name, summary in COMMANDS.items()), sep="\n")
        return 0
    _show_messages()
    try:
        _command(command).run(rest)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _command(name: str) -> ModuleType:
    look_up("command", name, COMMANDS)
    return import_module(f"lightning_modules.cli.{name.replace('-', '_')}")


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(record.getMessage(), file=sys.stderr)


def _show_messages() -> None:
    log = logging.getLogger("lightning_modules")
    log.setLevel(logging.INFO)
    log.handlers = [_AboveProgressBars()]


if __name__ == "__main__":
    sys.exit(main())
