"""Turns CUDA source into functions on a device, by way of NVRTC and the disk cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from minigluon.compiler.backend import cache
from minigluon.compiler.backend.cuda import driver
from minigluon.compiler.codegen.cuda.source import PRELUDE
from minigluon.support.config import settings

# Only the arithmetic that the source states may run. NVRTC's other defaults are exact already.
OPTIONS = ("--std=c++17", "--fmad=false")

_INCLUDE = re.compile(r"#\s*include")
_PRE_INCLUDE = ("-include", "--pre-include")
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param\s+(?:\.align\s+\d+\s+)?\.[a-z]+(\d+)[^,\[]*(?:\[(\d+)\])?")


class Binary(NamedTuple):
    cubin: bytes
    widths: dict[str, list[int]]  # The bytes in each parameter of each function.
    symbols: dict[str, str]


class Function(NamedTuple):
    handle: driver.Function
    widths: list[int]


# Modules are never unloaded, so no kernel goes away while it is waiting to run.
_modules: dict[tuple[int, bytes], dict[str, Function]] = {}
_loaded: dict[tuple[int, str], dict[str, Function]] = {}  # The generated ones, by source.


@functools.cache
def _prelude() -> str:
    return Path(__file__).with_name("prelude.cuh").read_text()


def with_prelude(source: str) -> str:
    """Return a generated source as NVRTC gets it."""
    return source.replace(PRELUDE, _prelude(), 1)


def parameter_widths(ptx: str) -> dict[str, list[int]]:
    """Return the size in bytes of each parameter of each kernel.

    >>> parameter_widths(".entry k(.param .u64 p, .param .f32 x, .param .align 8 .b8 s[24])")
    {'k': [8, 4, 24]}
    """
    return {
        name: [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(parameters)]
        for name, parameters in _ENTRY.findall(ptx)
    }


def build(
    source: str, architecture: str, options: Sequence[str] = OPTIONS, exports: Sequence[str] = ()
) -> Binary:
    """Compile `source`, or find it on disk. A cache that cannot be used is left alone."""
    options = [f"-arch=sm_{architecture}", *options]
    identity = json.dumps([source, options, list(exports), driver.compiler_version()])
    key, folder = hashlib.sha256(identity.encode()).hexdigest()[:32], None
    # A header may have changed since, without a trace in the key.
    if not _INCLUDE.search(source) and not any(x.startswith(_PRE_INCLUDE) for x in options):
        with contextlib.suppress(OSError):
            folder = cache.open_folder(settings.cache_dir, "cuda")
            if path := cache.find(folder, key):
                description, cubin = path.read_bytes().split(b"\n", 1)
                return Binary(cubin, *json.loads(description))
    compiled = driver.compile_source(source, options, exports)
    binary = Binary(compiled.cubin, parameter_widths(compiled.ptx), compiled.symbols)
    if folder is not None:
        with (
            contextlib.suppress(OSError),
            tempfile.TemporaryDirectory("", cache.WORK_PREFIX, folder) as work,
        ):
            built = Path(work, "built")
            built.write_bytes(json.dumps(binary[1:]).encode() + b"\n" + binary.cubin)
            cache.store(folder, key, built)
    return binary


def load_binary(binary: Binary, device: int) -> dict[str, Function]:
    """Return the functions of `binary` on `device`."""
    key = device, hashlib.sha256(binary.cubin).digest()
    if key not in _modules:
        with driver.using(device):
            handles = driver.load(binary.cubin, list(binary.widths))
        functions = {name: Function(handles[name], x) for name, x in binary.widths.items()}
        _modules.setdefault(key, functions)
    return _modules[key]


def load(sources: Iterable[str], device: int) -> dict[str, dict[str, Function]]:
    """Return the functions of each generated source. New ones are compiled side by side."""
    distinct, architecture = list(dict.fromkeys(sources)), driver.architecture(device)
    new = [source for source in distinct if (device, source) not in _loaded]

    def build_one(source: str) -> Binary:
        return build(with_prelude(source), architecture)

    if len(new) > 1 and settings.threads > 1:
        from concurrent.futures import ThreadPoolExecutor  # It is slow to import.

        with ThreadPoolExecutor(settings.threads) as pool:
            binaries = list(pool.map(build_one, new))
    else:
        binaries = [build_one(source) for source in new]
    for source, binary in zip(new, binaries):
        _loaded[device, source] = load_binary(binary, device)
    return {source: _loaded[device, source] for source in distinct}
