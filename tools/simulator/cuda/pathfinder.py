"""The double of `cuda.pathfinder`, which comes with CuPy and finds CUDA's headers."""

from simulated_gpu import toolchain


def find_nvidia_header_directory(libname: str) -> str | None:
    return str(toolchain.toolkit() / "include") if libname == "cudart" else None
