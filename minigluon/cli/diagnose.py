"""`minigluon diagnose`: what a bug report needs. A part that fails does not stop the rest."""

from __future__ import annotations

import argparse
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

from minigluon.base import VERSION, float32
from minigluon.compiler import ir
from minigluon.compiler.backend import cache
from minigluon.compiler.backend.cpu import compiler
from minigluon.compiler.backend.cuda import cudnn, driver
from minigluon.compiler.debug.checking import Case
from minigluon.context import Context, cpu, gpu
from minigluon.support import config
from minigluon.support.config import settings
from minigluon.support.extras import install_command

_PACKAGES = (
    "numpy",
    "ml_dtypes",
    "scipy",
    "pillow",
    "simplejpeg",
    "pyarrow",
    "ziglang",
    "safetensors",
    "onnx",
    "mpi4py",
    "mxnet",
)
# By name, since others that begin alike, such as a mirror's address, may hold a password.
_VARIABLES = """
    MXNET_ENGINE_TYPE MXNET_USE_FUSION MXNET_FUSION_VERBOSE MXNET_HOME MINIGLUON_BACKEND
    MINIGLUON_CACHE_DIR MINIGLUON_CHECK MINIGLUON_CHECK_FINITE CC OMP_NUM_THREADS
    MINIGLUON_TF32 MINIGLUON_CUDNN MINIGLUON_CUDA_GRAPHS MINIGLUON_OVERLAP CUDA_VISIBLE_DEVICES
"""


def main(arguments: list[str]) -> int:
    summary = "Print versions, hardware and settings, and try a kernel on each device."
    argparse.ArgumentParser(prog="minigluon diagnose", description=summary).parse_args(arguments)
    parts: dict[str, Callable[[], str]] = {
        "minigluon": lambda: f"{VERSION} in {Path(__file__).parent.parent}",
        "Python": lambda: f"{platform.python_version()} at {sys.executable}",
        "System": platform.platform,
        "Processor": _processor,
        "Packages": _packages,
        "Variables": _variables,
        "Compiler": _compiler,
        "Kernel cache": _cache,
        "CPU kernel": lambda: _trial(cpu()),
        "GPU": _gpus,
        "cuDNN": _cudnn,
    }
    for title, part in parts.items():
        try:
            text = part()
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
        print(f"{title:14}" + text.replace("\n", "\n" + " " * 14), flush=True)
    return 0


def _processor() -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    facts = {key.strip(): text.strip() for key, _, text in (x.partition(":") for x in lines)}
    flags = facts.get("flags", facts.get("Features", "")).split()
    vectors = [x for x in ("sse2", "avx2", "fma", "avx512f", "asimd", "sve") if x in flags]
    name = facts.get("model name") or platform.processor() or platform.machine()
    return ", ".join([name, *vectors, f"using {settings.threads} of {os.cpu_count()} threads"])


def _packages() -> str:
    found = {str(x.name).lower().replace("-", "_"): x.version for x in metadata.distributions()}
    names = [x for x in sorted(found) if x in _PACKAGES or x.startswith("cupy")]
    return ", ".join(f"{name} {found[name]}" for name in names)


def _variables() -> str:
    names = [name for name in _VARIABLES.split() if name in os.environ]
    return "\n".join(f"{name}={os.environ[name]}" for name in names) or "none set"


def _compiler() -> str:
    words = compiler.in_use()
    if not words:
        return f"none works, so graphs run on NumPy. Get one with: {install_command('compiler')}"
    done = subprocess.run([*words, "--version"], capture_output=True, text=True, timeout=30)
    return f"{shlex.join(words)}: {''.join(done.stdout.splitlines()[:1])}"


def _cache() -> str:
    folder = cache.open_folder(settings.cache_dir)
    sizes = [entry.stat().st_size for entry in folder.iterdir()]
    return f"{folder}, {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB"


def _trial(ctx: Context) -> str:
    x = ir.placeholder((3, 37), float32)
    graph = ir.Graph((x,), (ir.reduce("sum", ir.apply("tanh", x), (1,)),))
    data = np.linspace(-2, 3, x.size, dtype=float32).reshape(x.shape)
    with config.override(backend="native"):
        found = Case(graph, [data], (), ctx).mismatch()
    return f"WRONG: {found.description}" if found else "agrees with the reference"


def _gpus() -> str:
    driver.check(0)  # Its error says what is missing.
    return "\n".join(
        f"gpu({i}): architecture {driver.architecture(i)}, "
        f"{driver.memory_info(i)[1] / 2**30:.0f} GiB, its kernel {_trial(gpu(i))}"
        for i in range(driver.count())
    )


def _cudnn() -> str:
    if not driver.count():
        return "not needed without a GPU"
    if absence := cudnn.absence():
        return f"missing, so convolutions copy their windows: {absence}"
    return f"version {cudnn.version()}"
