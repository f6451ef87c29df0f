"""Times minigluon beside PyTorch, torch.compile, JAX and ONNX Runtime on the CPU, in float32.

Each framework runs each workload in a process of its own, and they take turns. The first round
starts with empty kernel caches, and later rounds find them warm. Use a quiet machine.

`tools/benchmark gpu` compares on a GPU, and `tools/benchmark generate` on a decoder from the hub.
`tools/benchmark planning`, `weights` and `gpu-counts` report on minigluon alone.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmark import flops, report
from benchmark.report import OURS, Row
from benchmark.workloads import PRODUCT, SIZES, WORKLOADS, Workload, sized


class Framework(NamedTuple):
    package: str
    compiled: bool = False  # By torch.compile.
    needs: tuple[str, ...] = ()  # Further packages.

    def runs(self, workload: Workload) -> bool:
        if self.package == "onnxruntime":
            return workload.forward_only and workload.model != "generator"
        # Compiling has nothing to add to an eager workload, or to one product.
        return not (self.compiled and (workload.eager or workload is PRODUCT))


PEERS = {
    "torch": Framework("torch"),
    "torch.compile": Framework("torch", compiled=True),
    "jax": Framework("jax"),
    "onnxruntime": Framework("onnxruntime", needs=("onnx", "torch")),
}
FRAMEWORKS = {OURS: Framework("minigluon"), **PEERS}
_SPINNING_SECONDS = 0.25  # By then the idle threads of every framework are asleep.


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
    add("--rounds", type=int, default=3, help="turns for each figure (default: 3)")
    add("--seconds", type=float, default=1, help="how long each one times steps (default: 1)")
    add(
        "--quick",
        action="store_true",
        help="a process serves all the rounds, and workloads share their kernel caches",
    )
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


def has_package(python: str, package: str) -> bool:
    probe = f"import importlib.util as u, sys; sys.exit(not u.find_spec({package!r}))"
    return not subprocess.run([python, "-c", probe]).returncode


def find_interpreters(options: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """Return the interpreter of each framework that is installed, and a note on each other."""
    found, notes = {OURS: sys.executable}, []
    for peer in dict.fromkeys(options.peers):
        package = PEERS[peer].package
        python = options.python.get(peer) or options.python.get(package, sys.executable)
        packages = package, *PEERS[peer].needs
        if not all(has_package(python, each) for each in packages):
            install = shlex.join([python, "-m", "pip", "install", "numpy", *packages])
            notes.append(f"{peer} is missing. Run `{install}`, or pass `--python {peer}=PATH`.")
        else:
            found[peer] = python
    return found, notes


def start(python: str, request: dict[str, Any], cache: Path) -> subprocess.Popen[str]:
    """Start measure.py. Its errors go to our stderr."""
    cache.mkdir(0o700, parents=True, exist_ok=True)
    caches = "MINIGLUON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"
    paths = str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")
    environment = {
        **os.environ,
        **{name: str(cache / name.lower()) for name in caches},
        "TMPDIR": str(cache),  # torch.compile keeps precompiled headers there.
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    command = [python, "-m", "benchmark.measure", json.dumps(request)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def summarize(rounds: list[dict[str, Any]], in_one_process: bool) -> dict[str, Any]:
    """Take medians over the rounds. Memory comes from those that had nothing to compile."""
    warm = [] if in_one_process else rounds[1:]
    return {
        "step_ms": statistics.median(x["step_ms"] for x in rounds),
        "cold_s": rounds[0]["first_step_s"],
        "warm_s": statistics.median(x["first_step_s"] for x in warm) if warm else None,
        "peak_mib": statistics.median(x["peak_mib"] for x in warm or rounds),
        "rounds": rounds,
    }


def measure_row(
    workload: str,
    batch: int | None,
    pythons: dict[str, str],
    options: argparse.Namespace,
    caches: Path,
) -> tuple[Row, list[str]]:
    """Return a workload's figures, and what went wrong."""
    title, problems = f"{workload}, batch {batch}" if batch else workload, []
    chosen, size = sized(workload, options.size, batch)
    training = not (options.inference or chosen.forward_only)
    request = {"workload": workload, "size": options.size, "batch": batch, "training": training}
    processes: dict[str, subprocess.Popen[str]] = {}

    def one_round(name: str) -> str:
        """Return a line of figures, which is empty if the process failed."""
        process: Any = processes.get(name)
        if process and options.quick:
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), b"\n")
        else:
            own = {
                "module": f"on_{FRAMEWORKS[name].package}",
                "options": {"mode": "default"} if FRAMEWORKS[name].compiled else {},
                "seconds": options.seconds,
            }
            process = start(pythons[name], request | own, caches / name)
            processes[name] = running.enter_context(process)
        line = process.stdout.readline()
        if options.quick:
            time.sleep(min(options.seconds, _SPINNING_SECONDS))
        else:
            process.communicate()
        return line

    rounds: dict[str, list[dict[str, Any]]] = {x: [] for x in pythons if FRAMEWORKS[x].runs(chosen)}
    with contextlib.ExitStack() as running:
        for number in range(options.rounds):
            for name in list(rounds)[:: -1 if number % 2 else 1]:
                print(f"{title}: {name}, round {number + 1}", file=sys.stderr)
                if line := one_round(name):
                    rounds[name].append(json.loads(line))
                else:
                    problems.append(f"{name} failed on {title}.")
                    del rounds[name]
    work = {name: (x[0]["output_shape"], x[0]["parameters"]) for name, x in rounds.items()}
    if len(set(map(str, work.values()))) > 1:
        problems.append(f"The output shapes or parameter counts of {title} differ: {work}.")
    figures = {name: summarize(x, options.quick) for name, x in rounds.items()}
    return Row(title, figures, flops.of_step(chosen, size, training)), problems


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    pythons, notes = find_interpreters(options)
    for note in notes:
        print(note, file=sys.stderr)
    if options.chart and len(pythons) == 1:
        sys.exit("tools/benchmark: --chart draws leads over peers, and there is no peer to run")
    rows, problems = [], []
    with tempfile.TemporaryDirectory(prefix="benchmark-") as shared:

        def measured(workload: str, batch: int | None = None) -> Row:
            with tempfile.TemporaryDirectory(prefix="benchmark-") as own:
                caches = Path(shared if options.quick else own)
                row, wrong = measure_row(workload, batch, pythons, options, caches)
            problems.extend(wrong)
            return row

        for workload in dict.fromkeys(options.workloads or WORKLOADS):
            rows.append(measured(workload))
            if options.inference and sized(workload, options.size, None)[1].shape[0] > 1:
                rows.append(measured(workload, 1))
        peak = measured("product").best_rate if any(row.flops for row in rows) else None
    title = f"{'An inference' if options.inference else 'A'} step, {options.size} sizes"
    if options.quick:
        notes.append("With --quick, a cache is not empty: it holds what earlier workloads left.")
    print(report.markdown(title, rows, list(pythons), peak), *notes, *problems, sep="\n\n")
    if options.json:
        options.json.write_text(report.as_json(title, rows, peak, notes + problems), "utf-8")
    if options.chart:
        options.chart.write_text(report.chart(title, rows), "utf-8")
    return 1 if problems else 0
