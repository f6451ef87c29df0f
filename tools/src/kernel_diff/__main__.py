"""Shows how the working tree's CPU kernels for a few fixed models differ from a git revision's.

Nothing is compiled or run. A library call shows as the hand-written file that it includes, so
git diff is the place to see changes inside such a file.
"""

from __future__ import annotations

import argparse
import difflib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark.workloads import WORKLOADS

_TOOLS = Path(__file__).resolve().parents[1]
_MODELS = [
    name
    for name, x in WORKLOADS.items()
    if not (x.eager or x.whole_step or x.ragged or x.forward_only)
]
Steps = list[tuple[str, str]]  # The operators and the source of each.


def _output(what: str, command: list[str], folder: Path, given: bytes = b"") -> bytes:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(_TOOLS)])}
    done = subprocess.run(command, cwd=folder, env=environment, input=given, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"tools/kernel_diff: cannot {what}")
    return done.stdout


def passes_in(tree: Path, label: str, models: list[str]) -> dict[str, Steps]:
    """Plan today's models with the minigluon in `tree`."""
    command = [sys.executable, "-m", "kernel_diff.listing", *models]
    return json.loads(_output(f"plan the models with {label}", command, tree))


def passes_at(revision: str, models: list[str]) -> dict[str, Steps]:
    """Plan today's models with the minigluon at `revision`."""
    command = ["git", "archive", "--end-of-options", revision, "minigluon"]
    archive = _output(f"read the revision {revision!r}", command, _TOOLS.parents[1])
    with tempfile.TemporaryDirectory(prefix="kernel-diff-") as tree:
        _output(f"unpack {revision}", ["tar", "-xf", "-"], Path(tree), archive)
        return passes_in(Path(tree), revision, models)


def listing(steps: Steps) -> list[str]:
    """Return the steps as lines, unnumbered so that a new one moves no other. No source repeats."""
    lines, seen = [], set()
    for operators, source in steps:
        lines.append(f"step: {operators}")
        if source not in seen:
            lines += [f"    {line}".rstrip() for line in source.splitlines()]
        seen.add(source)
    return lines


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("tools/kernel_diff", description=__doc__)
    parser.add_argument("revision", nargs="?", default="HEAD", help="default: HEAD")
    parser.add_argument(
        "--models",
        nargs="+",
        choices=_MODELS,
        default=[name for name in _MODELS if name != "bert_base"],
        metavar="MODEL",
        help=f"any of {', '.join(_MODELS)}; default: all but bert_base",
    )
    options = parser.parse_args(arguments)
    before = passes_at(options.revision, options.models)
    after = passes_in(_TOOLS.parents[1], "the working tree", options.models)
    for name, steps in after.items():
        verdict = "same" if steps == before[name] else "changed"
        print(f"{name:26} steps: {len(before[name]):3} -> {len(steps):3}  {verdict}")
    for name, steps in after.items():
        labels = f"{name} at {options.revision}", f"{name} in the working tree"
        for line in difflib.unified_diff(
            listing(before[name]), listing(steps), *labels, lineterm=""
        ):
            print("@@" if line.startswith("@@") else line)  # Positions in a listing mean nothing.


if __name__ == "__main__":
    main()
