"""The command line. Each command is a module here with `main(arguments) -> exit code`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from minigluon.base import VERSION, MXNetError

COMMANDS = {
    "run": "run a Python program in which `import mxnet` gives minigluon",
    "diagnose": "print what a bug report needs",
    "inspect": "show what a file of arrays or a graph holds",
    "convert": "turn .params into .safetensors and back, or a symbol file into .onnx",
    "generate": "continue a prompt with a language model from the hub",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that `arguments` name, by default the process's, and return its exit code."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(prog="minigluon", epilog="Each command has its own --help.")
    parser.add_argument("--version", action="version", version=f"minigluon {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # For names of files and arrays.
    try:
        code = int(importlib.import_module(f"{__name__}.{command}").main(arguments[1:]))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # As under `| head`. Python would flush once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except MXNetError as error:
        print(f"minigluon {command}: {error}", file=sys.stderr)
        return 1
