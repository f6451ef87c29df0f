"""Optional packages: imported when they are first needed, with the way to install them."""

from __future__ import annotations

import functools
import importlib
import json
import shlex
import sys
from pathlib import Path
from types import ModuleType

from minigluon.base import MXNetError


class MissingExtraError(MXNetError, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str, who: str) -> ModuleType:
    """Import `module`, which comes with the `extra` of that name and which `who` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{who} needs {module} ({error}). Install it with:\n  {install_command(extra)}"
        ) from error


@functools.cache
def optional(module: str) -> ModuleType | None:
    """Import `module` if it is installed. It must only do faster what can be done without it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def install_command(extra: str) -> str:
    """Return the command that adds `extra` from where this copy of minigluon came."""
    from importlib import metadata  # Slow to import, and needed only for an error.

    pip = [sys.executable, "-m", "pip", "install"]
    root = Path(__file__).resolve().parents[2]
    if (root / "setup.cfg").is_file():
        return shlex.join([*pip, "-e", f"{root}[{extra}]"])
    try:
        origin = json.loads(metadata.distribution("minigluon").read_text("direct_url.json") or "")
        system = f"{origin['vcs_info']['vcs']}+" if "vcs_info" in origin else ""
        return shlex.join([*pip, f"minigluon[{extra}] @ {system}{origin['url']}"])
    except (metadata.PackageNotFoundError, ValueError, KeyError):
        return shlex.join([*pip, f"minigluon[{extra}]"])
