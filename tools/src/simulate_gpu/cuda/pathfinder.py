"""The double of `cuda.pathfinder`, which comes with CuPy and finds CUDA's headers and libraries."""

import functools
import importlib
import os
from typing import NamedTuple

from simulated_gpu import toolchain


class LoadedDL(NamedTuple):
    abs_path: str


def find_nvidia_header_directory(libname: str) -> str | None:
    return str(toolchain.toolkit() / "include") if libname == "cudart" else None


@functools.cache
def load_nvidia_dynamic_lib(libname: str) -> LoadedDL:
    if libname not in ("cublas", "cudnn") or libname == os.environ.get("SIMULATED_GPU_WITHOUT"):
        raise RuntimeError(f'Failure finding "lib{libname}.so"')
    return LoadedDL(importlib.import_module(f"simulated_gpu.{libname}").library.load())
