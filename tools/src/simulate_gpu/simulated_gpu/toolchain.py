"""The simulator's cache folder, and the compilers that fill it. As a script, it installs them."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

_HERE = Path(__file__).parent
_CACHES = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
CACHE = Path(os.environ.get("SIMULATED_GPU_CACHE") or Path(_CACHES, "minigluon-simulator"))
_WHEELS = ("nvidia-cuda-nvrtc==13.0.*", "nvidia-cuda-runtime==13.0.*")
_COMMON = ("-std=c++17", "-fPIC", "-pipe", "-w", "-fno-exceptions", "-fno-strict-aliasing")
_KERNEL = (
    *_COMMON,
    *("-fwrapv", "-ffp-contract=off", "-fsigned-char", "-fno-asynchronous-unwind-tables"),
    # These call runtime.cpp at each memory access and each undefined step. No sanitizer is linked.
    "-fsanitize=thread,bounds,integer-divide-by-zero,float-cast-overflow",
    "-fno-elide-constructors",  # Or else a struct that a call takes or returns moves unseen.
    f"-I{_HERE / 'include'}",
)


class ToolError(Exception):
    """pip or g++ failed. The message holds its output."""


def _run(command: Sequence[str | Path], text: str = "") -> None:
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True)
    except OSError as error:
        raise ToolError(f"the GPU simulator needs {command[0]}: {error}") from None
    if done.returncode:
        raise ToolError(f"{command[0]} failed in the GPU simulator:\n{done.stderr[-4000:]}")


def _made(path: Path, make: Callable[[Path], None]) -> Path:
    """Return `path`, which one process makes while the others wait. It appears whole or not."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = Path(f"{path}.lock")
        with lock.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            if not path.exists():
                with tempfile.TemporaryDirectory(dir=path.parent) as work:
                    make(Path(work, path.name))
                    Path(work, path.name).replace(path)
            with contextlib.suppress(FileNotFoundError):
                lock.unlink()
    return path.absolute()


@functools.cache
def toolkit() -> Path:
    """Return the folder with NVRTC's `lib` and CUDA's `include`."""

    def install(target: Path) -> None:
        print(f"Installing NVRTC into {CACHE} ...", file=sys.stderr)
        python: str | Path = sys.executable
        if subprocess.run([python, "-m", "pip", "--version"], capture_output=True).returncode:
            _run([python, "-m", "venv", target.with_name("venv")])
            python = target.with_name("venv") / "bin" / "python"
        _run([python, "-m", "pip", "install", "--no-deps", "--target", target, *_WHEELS])

    return _made(CACHE / "toolkit-13.0", install) / "nvidia" / "cu13"


@functools.cache
def _builds() -> Path:
    """Return the folder for what this version of the simulator compiles with this g++."""
    compiler = Path(shutil.which("g++") or __file__).stat()
    digest = hashlib.sha256(f"{compiler.st_size} {compiler.st_mtime} {_KERNEL[:-1]}".encode())
    for path in (_HERE / "runtime.cpp", *sorted(_HERE.glob("**/*.h"))):
        digest.update(path.read_bytes())
    return CACHE / digest.hexdigest()[:16]


def runtime(portable: bool = False) -> Path:
    """Return the library that runs kernels. A `portable` one switches stacks without assembly."""
    command = ["g++", *_COMMON, "-O2", "-shared", *["-DPORTABLE"] * portable]
    return _made(
        _builds() / f"runtime{'-portable' * portable}.so",
        lambda target: _run([*command, _HERE / "runtime.cpp", "-o", target]),
    )


def kernel_library(text: str, options: Sequence[str], optimized: bool) -> Path:
    """Return the shared library that `text` compiles to."""
    level = "-O1" if optimized else "-O0"
    command = ["g++", *_KERNEL, level]
    # g++ takes the precompiled header in place of the one of that name, and else reads that.
    header = _made(
        _builds() / level[1:] / "device.h.gch",
        lambda target: _run([*command, "-xc++-header", _HERE / "include/device.h", "-o", target]),
    )
    command[1:1] = [f"-I{header.parent}", *options]
    command += ["-shared", "-nostdlib", "-Wl,-Bsymbolic", "-fno-gnu-unique"]
    command += ["-xc++", "-", "-lgcc", "-o"]
    key = hashlib.sha256(f"{options}{text}".encode()).hexdigest()[:32]
    return _made(
        header.with_name(f"{key}.so"),
        lambda target: _run([*command, target], f'#include "device.h"\n{text}'),
    )


def forwarding_library(name: str, functions: Sequence[str]) -> Path:
    """Return a library in which looking up each function gives its entry of the array `targets`."""
    lines = ['extern "C" {', f"void (*targets[{len(functions)}])();"]
    for number, function in enumerate(functions):
        lines.append(f"static void (*find{number}())() {{ return targets[{number}]; }}")
        lines.append(f'void {function}() __attribute__((ifunc("find{number}")));')
    text = "\n".join([*lines, "}"])
    key = hashlib.sha256(text.encode()).hexdigest()[:16]
    return _made(
        _builds() / f"{name}-{key}.so",
        lambda target: _run(["g++", *_COMMON, "-shared", "-xc++", "-", "-o", target], text),
    )


if __name__ == "__main__":
    try:
        toolkit()
        runtime()
    except (ToolError, OSError) as failure:
        sys.exit(f"simulate_gpu: {failure}")
