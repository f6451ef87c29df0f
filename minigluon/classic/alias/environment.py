"""Passing the alias on to the Python processes that this one starts."""

from __future__ import annotations

import os

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")


def pass_on() -> None:
    """Put the folder with our `mxnet.py` first on `PYTHONPATH`."""
    given = os.environ.get("PYTHONPATH")
    others = [entry for entry in given.split(os.pathsep) if entry != FOLDER] if given else []
    os.environ["PYTHONPATH"] = os.pathsep.join([FOLDER, *others])
