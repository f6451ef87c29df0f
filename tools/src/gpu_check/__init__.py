"""What `tools/gpu_check` runs: the checks that need a real GPU, and the benchmark."""

import importlib
import importlib.util
from typing import Any

SIMULATED = importlib.util.find_spec("simulated_gpu") is not None
CHECK_SECONDS, BENCHMARK_SECONDS = 170, 295  # Together, under 8 minutes.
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
