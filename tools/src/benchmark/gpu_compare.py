"""Times minigluon on a GPU, beside eager PyTorch and torch.compile.

Each figure has a process of its own. Those of a wave compile side by side, and are then timed one
at a time, while the others wait.
"""

from __future__ import annotations

import argparse
import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmark import report
from benchmark.report import OURS, Row
from benchmark.workloads import GPU_WORKLOADS, SIZES

PRECISIONS = ("float32", "tf32", "bfloat16")
FRAMEWORKS: dict[str, tuple[str, dict[str, str]]] = {
    OURS: ("on_minigluon", {}),
    "torch": ("on_torch", {}),
    "torch.compile": ("on_torch", {"mode": "default"}),
    "torch.compile+graphs": ("on_torch", {"mode": "reduce-overhead"}),
}


class Job(NamedTuple):
    framework: str
    workload: str
    precision: str

    @property
    def title(self) -> str:
        return f"{self.workload}, {self.precision}"


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark gpu", description=__doc__)
    add, peers = parser.add_argument, [name for name in FRAMEWORKS if name != OURS]
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(GPU_WORKLOADS)}")
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all")
    add("--precisions", nargs="+", choices=PRECISIONS, default=["float32", "bfloat16"])
    add("--size", choices=SIZES, default="standard", help="odd: awkward sizes")
    add("--seconds", type=float, default=0.3, help="how long each figure is timed (default: 0.3)")
    add("--limit", type=float, default=3600, help="seconds, after which peers are left out")
    add("--wave", type=int, default=len(os.sched_getaffinity(0)) * 2, help="processes at once")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.workloads if name not in GPU_WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]!r}; choose from {', '.join(GPU_WORKLOADS)}")
    if options.wave < 1 or not 0 <= options.seconds < float("inf"):
        parser.error("--wave must be 1 or more, and --seconds 0 or more")
    return options


def start(job: Job, options: argparse.Namespace) -> subprocess.Popen[str]:
    module, framework_options = FRAMEWORKS[job.framework]
    request = {
        "module": module,
        "options": framework_options,
        "workload": job.workload,
        "size": options.size,
        "precision": job.precision,
        "seconds": options.seconds,
    }
    folders = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # The wave fills the cores already.
        "OMP_NUM_THREADS": "2",
        "MINIGLUON_TF32": "1" if job.precision == "tf32" else "0",
    }
    command = [sys.executable, "-m", "benchmark.gpu_measure", json.dumps(request)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def run_wave(
    jobs: list[Job], options: argparse.Namespace, deadline: float
) -> dict[Job, dict[str, Any] | None]:
    """Return the figures of each job, or None if it failed. One that is too late is left out."""
    processes = {job: start(job, options) for job in jobs}
    try:
        ready = []
        for job, process in processes.items():
            assert process.stdout is not None
            if select.select([process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                ready.append(job)
            else:
                process.kill()
        figures = {}
        for job in ready:
            output, _ = processes[job].communicate("\n")
            failed = processes[job].returncode != 0
            figures[job] = None if failed else json.loads(output.splitlines()[-1])
            if options.seconds:
                print(job.title, job.framework, figures[job], file=sys.stderr)
        return figures
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def markdown(rows: list[Row], frameworks: list[str]) -> str:
    """Return the table of times, with our mean lead over each peer and over the fastest."""

    def time_of(row: Row, name: str) -> str:
        return report.number(row.figures[name]["step_ms"]) if name in row.figures else "-"

    def mean_lead_over(peer: str) -> str:
        pairs = [{k: x for k, x in row.figures.items() if k in (OURS, peer)} for row in rows]
        return report.number(report.mean_lead([Row("", pair) for pair in pairs]))

    lines = [
        [row.title, *(time_of(row, name) for name in frameworks), report.number(row.lead)]
        for row in rows
    ]
    means = [*map(mean_lead_over, frameworks[1:]), report.number(report.mean_lead(rows))]
    lines.append(["Our lead, geometric mean", "", *means])
    versions = {name: x["version"] for row in rows for name, x in row.figures.items()}
    heading = "A step on a GPU: median, in ms. The lead is the fastest peer's time over ours."
    table = report.table(heading, [*frameworks, "Lead"], lines)
    return f"{table}\n\nVersions: {', '.join(f'{k} {x}' for k, x in versions.items())}."


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    deadline = time.monotonic() + options.limit
    frameworks = [OURS, *dict.fromkeys(options.peers)]
    jobs = [
        Job(framework, workload, precision)
        for framework in frameworks
        for workload in dict.fromkeys(options.workloads or GPU_WORKLOADS)
        for precision in dict.fromkeys(options.precisions)
    ]
    figures: dict[Job, dict[str, Any] | None] = {}
    for first in range(0, len(jobs), options.wave):
        if time.monotonic() < deadline:
            figures |= run_wave(jobs[first : first + options.wave], options, deadline)

    rows = {job.title: Row(job.title, {}) for job in jobs}
    problems: list[str] = []
    notes: list[str] = []
    for job in jobs:
        if measured := figures.get(job):
            rows[job.title].figures[job.framework] = measured
        else:
            what = "failed" if job in figures else "ran out of time"
            (problems if job.framework == OURS else notes).append(
                f"{job.framework} {what} on {job.title}."
            )
    for row in rows.values():
        work = {name: (x["output_shape"], x["parameters"]) for name, x in row.figures.items()}
        if len(set(map(str, work.values()))) > 1:
            problems.append(f"The output shapes or parameter counts of {row.title} differ: {work}.")
    if options.seconds:
        print(markdown(list(rows.values()), frameworks))
    else:
        print("Ran, untimed:", "; ".join(row.title for row in rows.values() if row.figures))
    print(*notes, *problems, sep="\n")
    return 1 if problems else 0
