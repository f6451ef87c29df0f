"""The settings that environment variables give, which are read when minigluon is imported.

Three are read when they are used, since programs set them later: the variables of MPI's launchers
(`support.mpi`), `MXNET_GLUON_REPO` (`gluon.downloading`), and `MXNET_HOME` by `base.data_dir`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from minigluon.base import MXNetError
from minigluon.support import cores

T = TypeVar("T")

_SWITCH = {"0": False, "1": True, "false": False, "true": True}
_SWITCH_OR_AUTO: dict[str, bool | None] = {**_SWITCH, "auto": None}
_ENGINE_IS_NAIVE = {
    "Naive": True,
    "NaiveEngine": True,
    "ThreadedEngine": False,
    "ThreadedEnginePerDevice": False,
}
_FINITE = {"0": "", "1": "all", "false": "", "true": "all", "nan": "nan"}
_BACKENDS = {name: name for name in ("auto", "native", "reference")}


@dataclasses.dataclass
class Settings:
    naive: bool
    fusion: bool
    verbose: bool
    backend: str
    compiler: str | None
    cache_dir: Path
    mxnet_home: Path  # Where datasets and pretrained models are kept.
    threads: int
    join_seconds: int  # How long a rank waits for the others to join the job.
    link_seconds: int  # How long a rank bears hearing nothing from those on other machines.
    overlap: bool | None  # Whether ranks sum gradients during backward, or None to choose.
    check: bool  # Whether compiled results are compared with the reference's.
    finite: str  # What stops a run: "all" that is not finite, only "nan", or nothing.
    tf32: bool  # Whether a GPU's float32 products may round their operands for its tensor cores.
    cudnn: bool
    cuda_graphs: bool
    profile: bool = False

    def __post_init__(self) -> None:
        """Sum the switches up for the hot paths, which then read one attribute."""
        watched = self.check or self.profile
        switches = self.backend, self.fuses, self.check, self.profile, self.tf32, self.cudnn
        self.variant = " ".join(map(str, switches))
        self.small_is_plain = self.backend != "native" and not watched
        # Whether each imperative call site gets a program of its own, which knows that site.
        self.locates = watched or self.naive or bool(self.finite)

    @property
    def fuses(self) -> bool:
        """Whether a kernel may hold several operators."""
        return self.fusion and not self.naive and not self.finite


def read(environment: Mapping[str, str]) -> Settings:
    """Return the settings that `environment` asks for. An empty variable counts as unset."""

    def choice(name: str, choices: Mapping[str, T], default: T) -> T:
        given = environment.get(name, "").strip()
        for spelling, meaning in choices.items():
            if given.lower() == spelling.lower():
                return meaning
        if given:
            raise MXNetError(f"{name} must be one of {', '.join(choices)}, got {given!r}")
        return default

    caches = environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Settings(
        naive=choice("MXNET_ENGINE_TYPE", _ENGINE_IS_NAIVE, False),
        fusion=choice("MXNET_USE_FUSION", _SWITCH, True),
        verbose=choice("MXNET_FUSION_VERBOSE", _SWITCH, False),
        backend=choice("MINIGLUON_BACKEND", _BACKENDS, "auto"),
        compiler=environment.get("CC") or None,
        cache_dir=Path(environment.get("MINIGLUON_CACHE_DIR") or Path(caches, "minigluon")),
        mxnet_home=Path(environment.get("MXNET_HOME") or os.path.expanduser("~/.mxnet")),
        threads=_thread_count(environment.get("OMP_NUM_THREADS", "")),
        join_seconds=_seconds(environment, "MINIGLUON_JOIN_TIMEOUT"),
        link_seconds=_seconds(environment, "MINIGLUON_LINK_TIMEOUT"),
        overlap=choice("MINIGLUON_OVERLAP", _SWITCH_OR_AUTO, None),
        check=choice("MINIGLUON_CHECK", _SWITCH, False),
        finite=choice("MINIGLUON_CHECK_FINITE", _FINITE, ""),
        tf32=choice("MINIGLUON_TF32", _SWITCH, False),
        cudnn=choice("MINIGLUON_CUDNN", _SWITCH, False),
        cuda_graphs=choice("MINIGLUON_CUDA_GRAPHS", _SWITCH, False),
    )


def _thread_count(asked: str) -> int:
    outermost = asked.split(",")[0].strip()  # OpenMP lists one count for each level of nesting.
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return cores.usable()


def _seconds(environment: Mapping[str, str], name: str) -> int:
    asked = environment.get(name, "").strip()
    if asked and not (asked.isdecimal() and 0 < int(asked) < 10**9):
        raise MXNetError(f"{name} must be whole seconds above 0, got {asked!r}")
    return int(asked or 300)


settings = read(os.environ)


def change(**changes: Any) -> None:
    """Change settings, in every thread."""
    vars(settings).update(changes)
    settings.__post_init__()


@contextlib.contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change settings for a while, in every thread. Meant for tests and tools."""
    before = {name: getattr(settings, name) for name in changes}
    change(**changes)
    try:
        yield
    finally:
        change(**before)
