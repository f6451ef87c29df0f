"""Runs each item in a process of its own, and keeps the report up to date."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from first_contact import SIMULATED, SKIPPED

# The seconds that each item may take. The tests get whatever the others leave.
LIMITS = {
    "versions": 45,
    "arguments": 20,
    "special_values": 45,
    "reductions": 30,
    "huge_array": 20,
    "products": 45,
    "random_and_scatter": 20,
    "sanitizers": 90,
    "recovery": 30,
    "copies_and_threads": 30,
    "torch_exchange": 30,
    "collectives": 60,
    "cuda_graphs": 10,
    "tests": 400,
    "benchmark": 60,
}
TOTAL = 465
_SIMULATION_SLOWER = 4


def run(name: str, seconds: float) -> tuple[str, str]:
    """Return the verdict on one item, and its output."""
    if seconds < 1:
        return "FAILED", "There was no time left to start it."
    command = [sys.executable, "-u", "-m", "first_contact.items", name]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        try:
            verdict = {0: "passed", SKIPPED: "skipped"}.get(child.wait(seconds), "FAILED")
            ending = f"Exit status {child.returncode}." * (verdict == "FAILED")
        except subprocess.TimeoutExpired:
            verdict, ending = "FAILED", f"\nStopped after {seconds:.0f} s."
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        return verdict, output.read()[-20_000:] + ending


def main() -> int:
    parser = argparse.ArgumentParser("tools/gpu_check", description="Check minigluon on a GPU.")
    parser.add_argument("items", nargs="*", help=f"some of: {' '.join(LIMITS)} (default: all)")
    parser.add_argument("--report", type=Path, default=Path("gpu_report.md"))
    options = parser.parse_args()
    if unknown := set(options.items) - set(LIMITS):
        parser.error(f"there is no item {min(unknown)}; choose from {', '.join(LIMITS)}")
    if options.report.is_dir() or not os.access(options.report.parent, os.W_OK):
        parser.error(f"cannot write {options.report}; give --report a file that you can write")
    names = [name for name in LIMITS if name in (options.items or LIMITS)]
    title = "# GPU check" + " (SIMULATED: no hardware ran, and no speed is reported)" * SIMULATED
    print(title, flush=True)
    summary: list[str] = []
    details: list[str] = []
    deadline, failed = time.monotonic() + TOTAL, False
    for name in names:
        reserved = LIMITS["benchmark"] * (name != "benchmark" and "benchmark" in names)
        seconds = min(LIMITS[name], deadline - reserved - time.monotonic())
        if SIMULATED:
            seconds = LIMITS[name] * _SIMULATION_SLOWER
        verdict, output = run(name, seconds)
        failed |= verdict == "FAILED"
        reason = f", because {output.strip().splitlines()[-1]}" if verdict == "skipped" else ""
        summary.append(f"- {name}: {verdict}{reason}")
        details.append(f"## {name}\n\n```\n{output.strip()}\n```\n")
        print(summary[-1], flush=True)
        options.report.write_text("\n".join([title, "", *summary, "", *details]), "utf-8")
    print(f"The report is in {options.report}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
