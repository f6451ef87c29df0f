"""Rewrites the generated table. Exits with 1 if a missing name's error gives no reason."""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import minigluon
from minigluon.support import left_out

PAGE = Path(__file__).parents[3] / "docs" / "migrating.md"
MARK = "<!-- The rest is written by tools/list_missing. -->\n"


def missing(paths: Iterable[str]) -> dict[str, str]:
    """Return the error for each path that is missing though its owner is there."""
    found, errors = {"mxnet": importlib.import_module("mxnet")}, {}
    for path in paths:
        owner, _, name = path.rpartition(".")
        if owner in found:
            try:
                found[path] = getattr(found[owner], name)
            except AttributeError as error:
                try:  # A submodule may need its import.
                    found[path] = importlib.import_module(path)
                except ImportError:
                    errors[path] = str(error)
    return errors


def _precedence(path: str) -> tuple[bool, int]:
    return path.startswith(("mxnet.contrib.", "mxnet.symbol.")), len(path)


def table(paths: Iterable[str]) -> str:
    """Return a row for each reason. A name that several modules offer is listed at the first."""
    rows: dict[str, dict[str, list[str]]] = {}
    for path in sorted(paths, key=_precedence):
        owner, _, name = path.replace("mxnet", "mx", 1).rpartition(".")
        row = rows.setdefault(left_out.reason(path), {})
        if not any(name in names for names in row.values()):
            row.setdefault(owner, []).append(name)
    lines = ["| Names | Why, or what to use |", "| --- | --- |"]
    for reason, row in sorted(rows.items()):
        parts = (f"`{owner}`: {', '.join(sorted(names))}" for owner, names in sorted(row.items()))
        lines.append(f"| {'. '.join(parts)} | {reason} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser("list_missing", description=__doc__)
    parser.add_argument("python", help="a Python that has real MXNet")
    python = parser.parse_args().python
    try:
        output = subprocess.check_output([python, Path(__file__).with_name("survey.py")])
    except (OSError, subprocess.CalledProcessError) as error:
        parser.error(f"{python} could not list MXNet's names: {error}")
    minigluon.alias_as_mxnet()
    errors = missing(json.loads(output.splitlines()[-1]))
    if unexplained := [path for path, error in errors.items() if "left out" not in error]:
        print("Add these, or explain them in support/left_out.py:", *unexplained, sep="\n  ")
        return 1
    opening = PAGE.read_text("utf-8").partition(MARK)[0]
    PAGE.write_text(f"{opening}{MARK}\n{table(errors)}", "utf-8")
    print(f"{PAGE.name} lists {len(errors)} paths")
    return 0


if __name__ == "__main__":
    sys.exit(main())
