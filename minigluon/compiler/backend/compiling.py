"""From a graph to its plan, and from the plan to compiled code, for either device."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from minigluon.compiler.backend.context import Context, cpu
from minigluon.compiler.backend.cpu import compiler, executable
from minigluon.compiler.backend.cuda import executable as cuda
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.fuse.layout import make_plan
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan
from minigluon.compiler.ir import Graph
from minigluon.compiler.ir.access import Access
from minigluon.support.config import settings
from minigluon.support.extras import install_command

_CPU = cpu()
_said: set[str] = set()


class FallbackWarning(UserWarning):
    """A graph runs on NumPy because its kernels could not be compiled."""


def access_of(data: Buffer) -> Access:
    return Access.strided(data.shape, [stride // data.itemsize for stride in data.strides])


def plan_for(
    graph: Graph,
    updates: Sequence[int],
    accesses: Sequence[Access],
    ctx: Context = _CPU,
    saved: int = 0,
) -> Plan:
    return make_plan(graph, accesses, updates, ctx.device.plan_options(settings.fuses, saved))


def compile_plan(
    plan: Plan, ctx: Context, whole: bool = False
) -> executable.Executable | cuda.Executable | None:
    """Return the compiled plan. Ctrl-C waits for the end of a `whole` one.

    If the CPU's cannot be had, warn once, unless that is to be an error. NumPy cannot stand in
    for a GPU, so there any failure is an error.
    """
    if not ctx.device.is_host:
        on_gpu = cuda.Executable(plan, ctx.device_id)
        if settings.verbose:
            _show(on_gpu.sources)
        return on_gpu
    try:
        compiled = executable.Executable(plan, whole)
    except compiler.CompileError as error:
        if settings.backend == "native":
            raise
        cause = "a kernel failed to compile" if compiler.available() else "there is no C compiler"
        if _is_news(cause):
            warnings.warn(
                f"minigluon is running on NumPy, which is much slower, because {cause}. "
                "Name a working compiler in CC, or unset CC and install the `compiler` extra:\n"
                f"  {install_command('compiler')}\n{error}",
                FallbackWarning,
                stacklevel=2,
            )
        return None
    if settings.verbose:
        _show(compiled.sources)
    return compiled


def _show(sources: Sequence[tuple[Kernel | LibraryCall, str]]) -> None:
    for step, source in sources:
        if _is_news(source):
            operators = ", ".join(origin.operator for origin in step.origins)
            print(f"// minigluon kernel for {operators}\n{source}", file=sys.stderr)


def _is_news(text: str) -> bool:
    news = text not in _said
    _said.add(text)
    return news
