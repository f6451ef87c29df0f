"""Times minigluon beside eager PyTorch, torch.compile and JAX on the CPU, in float32.

Each framework runs each workload in a process of its own, and they take turns. The first round
starts with empty kernel caches, and later rounds find them warm. Use a quiet machine.

`tools/benchmark gpu` compares on a GPU. `tools/benchmark planning`, `tools/benchmark weights` and
`tools/benchmark gpu-counts` report on minigluon alone.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmark import report
from benchmark.report import OURS, Row
from benchmark.workloads import SIZES, WORKLOADS


class Framework(NamedTuple):
    package: str
    compiled: bool = False  # torch.compile, which has nothing to add to an eager workload.


PEERS = {
    "torch": Framework("torch"),
    "torch.compile": Framework("torch", compiled=True),
    "jax": Framework("jax"),
}
FRAMEWORKS = {OURS: Framework("minigluon"), **PEERS}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(WORKLOADS)}")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    add(
        "--python",
        action="append",
        default=[],
        metavar="PEER=PATH",
        help="the interpreter that has a peer; torch's also serves torch.compile",
    )
    add("--size", choices=SIZES, default="standard", help="odd: smaller, awkward sizes")
    add("--inference", action="store_true", help="forward only, at the usual batch and at 1")
    add("--rounds", type=int, default=3, help="processes for each figure (default: 3)")
    add("--seconds", type=float, default=1, help="how long each one times steps (default: 1)")
    add("--json", type=Path, metavar="FILE", help="also write every figure")
    add("--chart", type=Path, metavar="FILE.svg", help="also draw the leads")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if options.rounds < 1 or not 0 <= options.seconds < float("inf"):
        parser.error("--rounds must be 1 or more, and --seconds 0 or more")
    for path in filter(None, (options.json, options.chart)):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            parser.error(f"cannot write {path}; name a file in a folder that you can write to")
    given, options.python = options.python, {}
    for peer, _, path in (choice.partition("=") for choice in given):
        options.python[peer] = os.path.abspath(os.path.expanduser(path))
        if peer not in PEERS or not os.path.isfile(options.python[peer]):
            peers = ", ".join(PEERS)
            parser.error(f"--python takes one of {peers}, =, and an interpreter; got {peer}={path}")
    return options


def find_interpreters(options: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """Return the interpreter of each framework that is installed, and a note on each other."""
    found, notes = {OURS: sys.executable}, []
    for peer in dict.fromkeys(options.peers):
        package = PEERS[peer].package
        python = options.python.get(peer) or options.python.get(package, sys.executable)
        probe = f"import importlib.util as u, sys; sys.exit(not u.find_spec({package!r}))"
        if subprocess.run([python, "-c", probe]).returncode:
            install = shlex.join([python, "-m", "pip", "install", "numpy", package])
            notes.append(f"{peer} is missing. Run `{install}`, or pass `--python {peer}=PATH`.")
        else:
            found[peer] = python
    return found, notes


def run_process(python: str, request: dict[str, Any], cache: Path) -> dict[str, Any] | None:
    """Return measure.py's figures, or None if it failed. Its errors go to our stderr."""
    cache.mkdir(0o700, exist_ok=True)
    caches = "MINIGLUON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"
    environment = {
        **os.environ,
        **{name: str(cache / name.lower()) for name in caches},
        "TMPDIR": str(cache),  # torch.compile keeps precompiled headers there.
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
    }
    command = [python, "-m", "benchmark.measure", json.dumps(request)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def summarize(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    """Take medians over the rounds. Memory comes from those that had nothing to compile."""
    cold, *warm = rounds
    return {
        "step_ms": statistics.median(x["step_ms"] for x in rounds),
        "cold_s": cold["first_step_s"],
        "warm_s": statistics.median(x["first_step_s"] for x in warm) if warm else None,
        "peak_mib": statistics.median(x["peak_mib"] for x in warm or rounds),
        "rounds": rounds,
    }


def measure_row(
    workload: str, batch: int | None, pythons: dict[str, str], options: argparse.Namespace
) -> tuple[Row, list[str]]:
    """Return a workload's figures, and what went wrong."""
    title, problems = f"{workload}, batch {batch}" if batch else workload, []
    rounds: dict[str, list[dict[str, Any]]] = {
        name: []
        for name in pythons
        if not (FRAMEWORKS[name].compiled and WORKLOADS[workload].eager)
    }
    with tempfile.TemporaryDirectory(prefix="benchmark-") as caches:
        for number in range(options.rounds):
            for name in list(rounds)[:: -1 if number % 2 else 1]:
                print(f"{title}: {name}, round {number + 1}", file=sys.stderr)
                request = {
                    "module": f"on_{FRAMEWORKS[name].package}",
                    "options": {"mode": "default"} if FRAMEWORKS[name].compiled else {},
                    "workload": workload,
                    "size": options.size,
                    "batch": batch,
                    "training": not options.inference,
                    "seconds": options.seconds,
                }
                if figures := run_process(pythons[name], request, Path(caches, name)):
                    rounds[name].append(figures)
                else:
                    problems.append(f"{name} failed on {title}.")
                    del rounds[name]
    work = {name: (x[0]["output_shape"], x[0]["parameters"]) for name, x in rounds.items()}
    if len(set(map(str, work.values()))) > 1:
        problems.append(f"The output shapes or parameter counts of {title} differ: {work}.")
    return Row(title, {name: summarize(x) for name, x in rounds.items()}), problems


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    pythons, notes = find_interpreters(options)
    for note in notes:
        print(note, file=sys.stderr)
    if options.chart and len(pythons) == 1:
        sys.exit("tools/benchmark: --chart draws leads over peers, and there is no peer to run")
    rows, problems = [], []
    for workload in dict.fromkeys(options.workloads or WORKLOADS):
        for batch in (None, 1) if options.inference else (None,):
            row, wrong = measure_row(workload, batch, pythons, options)
            rows.append(row)
            problems += wrong
    title = f"{'Inference' if options.inference else 'Training'} step, {options.size} sizes"
    print(report.markdown(title, rows, list(pythons)), *notes, *problems, sep="\n\n")
    if options.json:
        options.json.write_text(report.as_json(title, rows, notes + problems), "utf-8")
    if options.chart:
        options.chart.write_text(report.chart(title, rows), "utf-8")
    return 1 if problems else 0
