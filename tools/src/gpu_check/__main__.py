"""Runs each item in a process of its own, and keeps the report up to date.

The checks run side by side. The benchmark comes last, and has the machine to itself.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from gpu_check import BENCHMARK_SECONDS, CHECK_SECONDS, SIMULATED, SKIPPED

CHECKS = (  # The longest start first.
    "tests",
    "sanitizers",
    "versions",
    "arguments",
    "special_values",
    "reductions",
    "huge_array",
    "products",
    "random_and_scatter",
    "recovery",
    "copies_and_threads",
    "torch_exchange",
    "collectives",
)
ITEMS = (*CHECKS, "benchmark")
_SIMULATION_SLOWER = 8
_GRACE = 5  # Seconds in which an interrupted item may say where it was.


class Outcome(NamedTuple):
    verdict: str
    output: str
    seconds: float = 0


def run(name: str, deadline: float) -> Outcome:
    began = time.monotonic()
    if began >= deadline:
        return Outcome("FAILED", "There was no time left to start it.")
    command = [sys.executable, "-u", "-m", "gpu_check.items", name]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        try:
            status = child.wait(deadline - began)
            verdict = {0: "passed", SKIPPED: "skipped"}.get(status, "FAILED")
            ending = f"Exit status {status}." if verdict == "FAILED" else ""
        except subprocess.TimeoutExpired:
            verdict, ending = "FAILED", f"\nStopped after {deadline - began:.0f} s."
            os.killpg(child.pid, signal.SIGINT)  # So that Python and pytest print a traceback.
            time.sleep(_GRACE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        return Outcome(verdict, output.read()[-100_000:] + ending, time.monotonic() - began)


def summary_of(name: str, outcome: Outcome) -> str:
    if outcome.verdict == "skipped":
        return f"- {name}: skipped, because {outcome.output.strip().splitlines()[-1]}"
    return f"- {name}: {outcome.verdict}, in {outcome.seconds:.0f} s"


def report_of(title: str, outcomes: dict[str, Outcome]) -> str:
    names = [name for name in ITEMS if name in outcomes]
    summary = [summary_of(name, outcomes[name]) for name in names]
    details = [f"## {name}\n\n```\n{outcomes[name].output.strip()}\n```\n" for name in names]
    return "\n".join([title, "", *summary, "", *details])


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/gpu_check", description="Check minigluon on a GPU.")
    parser.add_argument("items", nargs="*", help=f"some of: {' '.join(ITEMS)} (default: all)")
    parser.add_argument("--report", type=Path, default=Path("gpu_report.md"))
    options = parser.parse_args()
    if unknown := set(options.items) - set(ITEMS):
        parser.error(f"there is no item {min(unknown)}; choose from {', '.join(ITEMS)}")
    if options.report.is_dir() or not os.access(options.report.parent, os.W_OK):
        parser.error(f"cannot write {options.report}; give --report a file that you can write")
    return options


def main() -> int:
    options = parse()
    title = "# GPU check"
    if SIMULATED:
        title += " (SIMULATED: no hardware ran, and no speed is reported)"
    print(title, flush=True)
    outcomes: dict[str, Outcome] = {}
    for group, seconds in ((CHECKS, CHECK_SECONDS), (["benchmark"], BENCHMARK_SECONDS)):
        names = [name for name in group if name in (options.items or ITEMS)]
        deadline = time.monotonic() + seconds * (_SIMULATION_SLOWER if SIMULATED else 1)
        with ThreadPoolExecutor(max(2, len(os.sched_getaffinity(0)) // 2)) as pool:
            running = {pool.submit(run, name, deadline): name for name in names}
            for done in as_completed(running):
                name = running[done]
                outcomes[name] = done.result()
                print(summary_of(name, outcomes[name]), flush=True)
                options.report.write_text(report_of(title, outcomes), "utf-8")
    print(f"The report is in {options.report}.")
    return int(any(outcome.verdict == "FAILED" for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
