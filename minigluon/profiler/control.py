"""Setting the profiler up, starting and stopping it, and getting its results."""

from __future__ import annotations

import atexit
import dataclasses
import json
import os
import warnings
from time import perf_counter_ns
from typing import Any

from minigluon.base import MXNetError
from minigluon.compiler.debug import timing
from minigluon.profiler.record import ORDERS, record, table
from minigluon.support import atomic, config
from minigluon.support.arguments import choice, number, refuse


@dataclasses.dataclass
class _Options:
    filename: str = "profile.json"
    profile_all: bool = False
    profile_symbolic: bool = True
    profile_imperative: bool = True
    profile_memory: bool = True
    profile_api: bool = True
    continuous_dump: bool = False
    dump_period: float = 1.0
    aggregate_stats: bool = True
    profile_process: str = "worker"


class _State:
    options = _Options()
    running = False
    process = 0  # The one that started it. A forked worker must not write the file.
    next_dump = 0


def set_config(**kwargs: Any) -> None:
    """Set the profiler's options. Those that are not given go back to their defaults.

    `filename` is where `dump` writes. `profile_symbolic`, `profile_imperative` and
    `profile_memory` choose what is seen, and `profile_all` overrules them. `continuous_dump` writes
    the trace about every `dump_period` seconds, and on stopping. Without `aggregate_stats`, `dumps`
    returns nothing. `profile_api` adds nothing, since there is no C interface.
    """
    known = vars(_Options())
    for name, value in kwargs.items():
        choice("set_config", "an option", name, known)
        if isinstance(known[name], bool) and value not in (True, False):
            refuse("set_config", name, "True or False", value)
    options = _Options(**kwargs)
    if not isinstance(options.filename, str | os.PathLike) or not options.filename:
        refuse("set_config", "filename", "a path", options.filename)
    number("set_config", "dump_period", options.dump_period, 0, 1e9)
    _check_process("set_config", options.profile_process)
    _State.options = options


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Start the profiler, with "run", or "stop" it."""
    choice("set_state", "state", state, ("stop", "run"))
    _check_process("set_state", profile_process)
    was_running, _State.running = _State.running, state == "run"
    config.change(profile=_State.running)
    if _State.running:
        _State.process = os.getpid()
        _State.next_dump = perf_counter_ns() + int(_State.options.dump_period * 1e9)
    elif was_running and _State.options.continuous_dump:
        _write()


def pause(profile_process: str = "worker") -> None:
    """Record nothing until `resume`."""
    _check_process("pause", profile_process)
    config.change(profile=False)


def resume(profile_process: str = "worker") -> None:
    """Go on recording after `pause`."""
    _check_process("resume", profile_process)
    config.change(profile=_State.running)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the trace. If `finished`, the profiler stops, and its next run starts a new trace."""
    _check_process("dump", profile_process)
    _write()
    if finished:
        _State.running, _State.process = False, 0
        config.change(profile=False)
        record.forget_events()


def dumps(
    reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False
) -> str:
    """Return the totals so far, as a "table" or as "json". With `reset`, they start again.

    `sort_by` is "total", "avg", "min", "max" or "count".
    """
    choice("dumps", "format", format, ("table", "json"))
    totals = record.totals(choice("dumps", "sort_by", sort_by, ORDERS), ascending, reset)
    if not _State.options.aggregate_stats:
        return ""
    return table(totals) if format == "table" else json.dumps(totals, indent=4)


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """The old form of `set_config`. `mode` is "symbolic" or "all"."""
    warnings.warn("profiler_set_config is deprecated: use set_config", stacklevel=2)
    everything = choice("profiler_set_config", "mode", mode, ("symbolic", "all")) == "all"
    set_config(filename=filename, profile_imperative=everything)


def profiler_set_state(state: str = "stop") -> None:
    """The old name of `set_state`."""
    warnings.warn("profiler_set_state is deprecated: use set_state", stacklevel=2)
    set_state(state)


def dump_profile() -> None:
    """The old name of `dump`."""
    warnings.warn("dump_profile is deprecated: use dump", stacklevel=2)
    dump()


def _check_process(who: str, process: str) -> None:
    if process != "worker":
        refuse(who, "profile_process", "'worker', since there are no servers", process)


def _write() -> None:
    start, options = perf_counter_ns(), _State.options
    _State.next_dump = 1 << 63
    try:
        with atomic.replacing(options.filename) as stream:
            stream.write(record.trace())
    except OSError as error:
        raise MXNetError(f"profiler: cannot write {options.filename}: {error.strerror}") from None
    end = perf_counter_ns()  # A long trace is written less often, to keep this a small share.
    _State.next_dump = end + max(int(options.dump_period * 1e9), 10 * (end - start))


def _on_work(work: timing.Work, start: int, end: int) -> None:
    options = _State.options
    wanted = options.profile_imperative if work.role.imperative else options.profile_symbolic
    if wanted or options.profile_all:
        record.work(work, start, end)
    if options.profile_memory or options.profile_all:
        name = f"Results and temporaries: {work.ctx.device_type}/{work.ctx.device_id}"
        record.count("Memory", "Device Storage", name, work.in_use / 1e3)
    if options.continuous_dump and end > _State.next_dump and _State.process == os.getpid():
        _write()


@atexit.register
def _write_what_is_left() -> None:
    if _State.process == os.getpid() and _State.running:
        _write()


timing.listeners.append(_on_work)
