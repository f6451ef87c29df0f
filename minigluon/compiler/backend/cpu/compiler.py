"""Turns C source into functions in this process, by way of a C compiler and a cache."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from minigluon.base import MXNetError
from minigluon.compiler.backend import cache
from minigluon.compiler.backend.cpu import unloading
from minigluon.support.cache import LeastRecentlyUsed
from minigluon.support.config import settings
from minigluon.support.forking import at_fork

_HEADERS = Path(__file__).parent
_TIME_LIMIT_SECONDS = 300
MOST_IDLE = 256  # So many of the latest libraries stay loaded, whether or not a plan uses them.
# Only the arithmetic that the source states may run: nothing here changes NaN, infinity or a
# rounding. Integers wrap, and one buffer may be read as several types.
_FLAGS = (
    *("-std=gnu11", "-O2", "-pipe", "-shared", "-fPIC", "-fopenmp-simd", "-ffp-contract=off"),
    *("-fno-math-errno", "-fno-trapping-math", "-fwrapv", "-fno-strict-aliasing"),
    "-Werror=implicit-function-declaration",
)
_GCC_FLAGS = (
    "--param=vect-max-peeling-for-alignment=0",  # An address would decide the order of a sum.
    "--param=avoid-fma-max-bits=0",
    "--param=vect-epilogues-nomask=0",  # A narrower loop for each tail is slow to compile.
    "-fno-tree-pre",  # It turns a chain of clips into branches, and the loop then stays scalar.
)
_CLANG_FLAGS = ("-Qunused-arguments", "-Wno-parentheses")  # Warnings would bury an error.
_PROBE = """#include "prelude.h"
/* If this is in the cache, its flags are the best that the compiler takes. */
void step(const mg_call *call) { *call->fault = 0; }
"""

# While a compiler starts, this process has the far ends of its pipes. A child that another thread
# forked then would hold them open, and the compile would seem to go on for as long as it lived.
_starting = threading.Lock()
at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)


class CompileError(MXNetError):
    """A source did not become a function. The message holds the compiler's own."""


class _FlagError(CompileError):
    """The compiler refused one of our optional flags by name, and so will every time."""


def _installed(compiler: str | None) -> Iterator[list[str]]:
    """Yield `compiler` as an absolute program and its arguments, or else each one that is found."""
    for spelling in [compiler] if compiler else ["cc", "gcc", "clang"]:
        try:
            program, *arguments = [spelling] if os.path.isfile(spelling) else shlex.split(spelling)
        except ValueError:
            return
        if path := shutil.which(program):
            yield [os.path.abspath(path), *arguments]
    zig = None if compiler else importlib.util.find_spec("ziglang")  # The `compiler` extra.
    if zig and zig.origin and (path := shutil.which("zig", path=os.path.dirname(zig.origin))):
        yield [path, "cc"]


def _commands(words: list[str]) -> Iterator[list[str]]:
    """Yield the ways to call a compiler, best first."""
    hosts: list[tuple[str, ...]] = [("-mcpu=native",), ()]
    if os.uname().machine in ("x86_64", "amd64"):
        hosts = [("-march=native", "-mprefer-vector-width=512"), ("-march=native",), ()]
    if any(word.startswith(("-march=", "-mcpu=")) for word in words):
        hosts = [()]
    for host in hosts:
        for family in (_CLANG_FLAGS, _GCC_FLAGS, ()):  # GCC refuses Clang's, but not the reverse.
            yield [*words, *_FLAGS, *host, *family]


@functools.cache
def _processor() -> str:
    """Describe what `-march=native` sees, since several machines may share one cache."""
    if sys.platform == "darwin":
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
        ask = ctypes.CDLL(None).sysctlbyname
        if ask(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t()) == 0:
            return f"{os.uname().machine} {name.value!r}"
    with contextlib.suppress(OSError), open("/proc/cpuinfo", "rb") as file:
        first = file.read(8192).split(b"\n\n")[0]
        if lines := re.findall(rb"^(?:flags|Features|model|CPU part)\b.*", first, re.MULTILINE):
            return repr(lines)
    return repr(os.uname())


def _program_versions(words: list[str]) -> list[tuple[str, int, int]]:
    """Tell one release of a compiler from another without running it."""
    paths = [os.path.realpath(path) for word in words if (path := shutil.which(word))]
    return [(path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in paths]


def _with_headers(source: str) -> str:
    """Return a digest of `source` and of every header of ours that it reaches."""
    headers = map(_header, re.findall(r'#\s*include\s*"([\w.]+)"', source))
    return hashlib.sha256("".join([source, *headers]).encode()).hexdigest()


@functools.cache
def _header(name: str) -> str:
    path = _HEADERS / name
    return _with_headers(path.read_text("utf-8")) if path.is_file() else ""


def _environment(work: Path, folder: Path | None) -> dict[str, str]:
    """Keep a compile's files in `work`, and the C library that Zig builds once in the cache."""
    return {
        "ZIG_GLOBAL_CACHE_DIR": str((folder or work) / "zig"),
        **os.environ,
        "ZIG_LOCAL_CACHE_DIR": str(work),
        "TMPDIR": str(work),
        "LC_ALL": "C",
    }


class _Toolchain:
    """One compiler command, and the libraries that it has made, while they are in use or recent."""

    def __init__(self, command: list[str], identity: str, cache_dir: Path) -> None:
        self.command, self.identity, self.cache_dir = command, identity, cache_dir
        self._loaded: weakref.WeakValueDictionary[str, ctypes.CDLL] = weakref.WeakValueDictionary()
        self._recent: LeastRecentlyUsed[ctypes.CDLL] = LeastRecentlyUsed(MOST_IDLE)

    def _keep(self, source: str, library: ctypes.CDLL) -> ctypes.CDLL:
        return self._recent.put(source, self._loaded.setdefault(source, library))

    def _key(self, source: str) -> str:
        text = f"{self.command} {self.identity} {_with_headers(source)}"
        return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:40]

    def find(self, source: str) -> ctypes.CDLL | None:
        """Look in memory, then on disk."""
        library = self._loaded.get(source)
        if library is None:
            with contextlib.suppress(OSError):
                if path := cache.find(cache.open_folder(self.cache_dir), self._key(source)):
                    library = unloading.load(path)
        return None if library is None else self._keep(source, library)

    def build(self, source: str, keep: bool = True) -> ctypes.CDLL | CompileError:
        """Compile inside the cache, or in a temporary folder where the cache is of no use."""
        try:
            try:
                library = self._build_in(cache.open_folder(self.cache_dir), source, keep)
            except OSError as trouble:
                library = self._build_in(None, source, keep)
                _troubles.setdefault(self.cache_dir, trouble)
        except CompileError as error:
            return error
        except OSError as error:
            return CompileError(f"cannot build a kernel with {self.command[0]}: {error}")
        return self._keep(source, library)

    def _build_in(self, folder: Path | None, source: str, keep: bool) -> ctypes.CDLL:
        import tempfile

        key = self._key(source)
        with tempfile.TemporaryDirectory("", cache.WORK_PREFIX, folder, True) as work:
            built = Path(work, f"kernel-{key}.so")  # The loader tells libraries apart by path.
            Path(work, "kernel.c").write_text(source, "utf-8")
            self._compile(Path(work, "kernel.c"), built, folder)
            library = unloading.load(built)
            if folder and keep:
                cache.store(folder, key, built)
        return library

    def _compile(self, source: Path, built: Path, folder: Path | None) -> None:
        import subprocess

        with _starting:
            process = subprocess.Popen(
                [*self.command, f"-I{_HEADERS}", str(source), "-o", str(built), "-lm"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=_environment(built.parent, folder),
            )
        with process:
            try:
                said = process.communicate(timeout=_TIME_LIMIT_SECONDS)[0]
            except subprocess.TimeoutExpired:
                raise CompileError(f"{self.command[0]} ran past {_TIME_LIMIT_SECONDS} s") from None
            finally:
                process.kill()
        if process.returncode:
            output = said.decode(errors="replace").replace(f"{source.parent}{os.sep}", "")
            if "No space left" in output or "quota exceeded" in output:
                raise OSError(f"no space left in {source.parent.parent}")
            refused = 0 < process.returncode < 128 and self._names_an_optional_flag(output)
            kind = _FlagError if refused else CompileError
            raise kind(f"{self.command[0]} failed ({process.returncode}):\n{output[:4000]}")

    def _names_an_optional_flag(self, output: str) -> bool:
        optional = self.command[self.command.index(_FLAGS[-1]) + 1 :]
        return any(flag.removeprefix("--param=").partition("=")[0] in output for flag in optional)


_troubles: dict[Path, OSError] = {}  # Why a cache was of no use.
_reported: set[Path] = set()


@functools.cache
def _toolchain(compiler: str | None, cache_dir: Path) -> _Toolchain | CompileError:
    """Return the first compiler that works. A `cc` may lack C's headers, or be macOS's stub."""
    failures = []
    for words in _installed(compiler) if os.name == "posix" else ():
        outcome = _best_command(words, cache_dir)
        if isinstance(outcome, _Toolchain):
            return outcome
        failures.append(outcome)
    if failures:
        return failures[0]
    return CompileError(f"found no C compiler (tried {compiler or 'cc, gcc, clang and ziglang'})")


def _best_command(words: list[str], cache_dir: Path) -> _Toolchain | CompileError:
    """Return the best command that builds a trial kernel.

    A cached trial counts as proof, and so is kept only if the better commands can never work. A
    failure that names no flag may be a passing one, such as Ctrl-C or a lack of memory.
    """
    identity = f"{_program_versions(words)} {_processor()}"
    candidates = [_Toolchain(command, identity, cache_dir) for command in _commands(words)]
    for candidate in candidates:
        if candidate.find(_PROBE):
            return candidate
    is_best = True
    for candidate in candidates:
        outcome = candidate.build(_PROBE, keep=is_best)
        if type(outcome) is CompileError:
            outcome = candidate.build(_PROBE, keep=is_best)
        if not isinstance(outcome, CompileError):
            return candidate
        is_best = is_best and isinstance(outcome, _FlagError)
    assert isinstance(outcome, CompileError)
    return outcome


def available() -> bool:
    """Say whether there is a C compiler that works: `CC` if set, else cc, gcc, clang or Zig."""
    return bool(in_use())


def in_use() -> list[str]:
    """Return the program and the arguments that name the working compiler, or an empty list."""
    toolchain = _toolchain(settings.compiler, settings.cache_dir)
    if isinstance(toolchain, CompileError):
        return []
    return toolchain.command[: -toolchain.command[::-1].index(_FLAGS[0]) - 1]


def _build_all(toolchain: _Toolchain, sources: list[str]) -> dict[str, ctypes.CDLL | CompileError]:
    """Build side by side, the slowest first: routines of ours, and then the longest."""
    waiting = sorted(sources, key=lambda source: (source.endswith('.c"\n'), len(source)))
    outcomes = {}

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                source = waiting.pop()
                outcomes[source] = toolchain.build(source)

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
            for _ in range(min(len(sources), settings.threads) - 1):
                helper = threading.Thread(target=work)
                helper.start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return outcomes


def load_libraries(sources: Sequence[str]) -> list[ctypes.CDLL | CompileError]:
    """Return each source as a loaded library, or the reason why it is none."""
    toolchain = _toolchain(settings.compiler, settings.cache_dir)
    if isinstance(toolchain, CompileError):
        return [CompileError(str(toolchain)) for _ in sources]
    unloading.unload_unused()
    found = {source: toolchain.find(source) for source in dict.fromkeys(sources)}
    missing = [source for source, library in found.items() if library is None]
    built = _build_all(toolchain, missing) if missing else {}
    if toolchain.cache_dir in _troubles.keys() - _reported:
        _reported.add(toolchain.cache_dir)
        warnings.warn(
            f"minigluon cannot keep compiled kernels ({_troubles[toolchain.cache_dir]}), so each "
            "run will compile them again. Set MINIGLUON_CACHE_DIR to a folder of your own.",
            stacklevel=2,
        )
    return [found[source] or built[source] for source in sources]


def load(sources: Sequence[str]) -> list[int | CompileError]:
    """Return the address of each source's `void step(const mg_call *)`, or why it has none.

    Sources may include the headers in this folder. Those that no cache has compile in parallel.
    An address is valid only while that very object is held: see `unloading`.
    """
    return [_step_address(library) for library in load_libraries(sources)]


def _step_address(library: ctypes.CDLL | CompileError) -> int | CompileError:
    if isinstance(library, CompileError):
        return library
    if not hasattr(library, "step"):
        return CompileError("the source defines no function named step")
    return unloading.function_at(ctypes.c_void_p.from_buffer(library.step).value or 0, library)
