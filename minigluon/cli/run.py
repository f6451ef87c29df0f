"""`minigluon run`: Python, with `import mxnet` giving minigluon.

This process becomes a new interpreter. So exit codes, signals, `sys.argv`, `__main__` and
tracebacks are Python's own, and a program may still set `OMP_NUM_THREADS` before its imports.
"""

from __future__ import annotations

import os
import subprocess
import sys

from minigluon.base import MXNetError
from minigluon.classic.alias import environment

USAGE = """\
usage: minigluon run SCRIPT [ARGS]
       minigluon run -m MODULE [ARGS]

Run a Python program in which `import mxnet` gives minigluon, as it does in every Python process
that the program starts. All that follows `run` goes to Python, so -c, -u and -i work too."""


def main(arguments: list[str]) -> int:
    if not arguments:
        print(USAGE, file=sys.stderr)
        return 2
    if arguments[0] in ("-h", "--help"):
        print(USAGE)
        return 0
    if sys.flags.ignore_environment or arguments[0] in ("-E", "-I"):
        raise MXNetError(
            "the alias travels in PYTHONPATH, which Python ignores under -E and -I. Leave that "
            "option out, or call minigluon.alias_as_mxnet() at the top of the program."
        )
    environment.pass_on()
    command = [sys.executable, *_interpreter_options(), *arguments]
    if os.name != "posix":  # There, `execv` gives the shell its prompt back at once.
        return subprocess.call(command)
    os.execv(sys.executable, command)


def _interpreter_options() -> list[str]:
    """Return what stood between `python` and `-m minigluon`, such as `-u` or `-W error`."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith("m"):
        joined = options.pop().removesuffix("m")  # As in `-um`.
        options += [joined] if joined != "-" else []
    return options
