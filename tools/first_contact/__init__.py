"""What `tools/gpu_check` runs: the checks for the first day on a real GPU."""

import importlib
import importlib.util
from typing import Any

SIMULATED = importlib.util.find_spec("simulated_gpu") is not None
SKIPPED = 77  # The exit status of an item that cannot run here.


class Skip(Exception):
    """An item needs something that is missing. The message says what."""


def need(module: str) -> Any:
    """Return an imported module, or skip the item."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Skip(f"it needs {module} ({error})") from None


def need_hardware(reason: str) -> None:
    if SIMULATED:
        raise Skip(f"the GPU is simulated, and {reason}")
