"""The `ganprior` command. A subcommand's libraries are imported only when it runs."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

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
    except (OSError, ValueError) as error:
        from ganprior.errors import InputError

        if not isinstance(error, InputError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _command(name: str) -> ModuleType:
    if name not in COMMANDS:
        from ganprior.errors import unknown_name

        raise unknown_name("command", name, COMMANDS)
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
