"""Compares compiled random graphs with their imperative runs on NumPy. Run it with tools/fuzz."""

import argparse
import concurrent.futures
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from fuzz import comparing, resized_graphs, tiny_kernels
from minigluon.compiler.backend.cpu import compiler, executable, memory
from minigluon.compiler.debug.temporaries import with_temporaries_as_results
from minigluon.support import config

SANITIZERS = "-g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
BATCH = 2000  # The most graphs for one process, since it never unloads a kernel.


def fuzz(seeds, log, check=comparing.check):
    """Check each graph. `log` gets a line for each, which is left open if the process dies."""
    for seed in seeds:
        print(seed, end=" ", file=log, flush=True)
        try:
            check(seed)
        except Exception:
            print(f"Graph {seed} failed:\n{traceback.format_exc()}", flush=True)
            print("failed", file=log, flush=True)
        else:
            print("passed", file=log, flush=True)


def failures(seeds, flags, environment, folder):
    """Return the graphs that fail. They run in child processes, so that a crash counts too."""
    failed = []
    while seeds:
        log = Path(folder, f"from-{seeds[0]}.log")
        log.touch()
        which = ["--seed", str(seeds[0]), "--graphs", str(len(seeds)), "--log", str(log)]
        child = subprocess.run([sys.executable, "-m", "fuzz", *which, *flags], env=environment)
        lines = [line.split() for line in log.read_text().splitlines()]
        if not lines or child.returncode == -signal.SIGINT:
            sys.exit(f"The graphs from {seeds[0]} on did not run.")
        if child.returncode:
            print(f"Graph {lines[-1][0]} ended its process.", flush=True)
            lines[-1][1:] = ["failed"]
        failed += [int(seed) for seed, outcome in lines if outcome != "passed"]
        seeds = seeds[len(lines) :]
    return failed


def sanitizing_environment():
    command = config.settings.compiler or "gcc"
    asked = [*shlex.split(command), "-print-file-name=libasan.so"]
    library = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(library) or "clang" in command:
        sys.exit(f"--sanitize needs GCC with its libasan, and the compiler is {command}.")
    return {
        "CC": f"{command} {SANITIZERS}",
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }


class KeptApart(executable.Executable):
    """Gives each temporary memory of its own, whose ends the sanitizer then knows."""

    def __init__(self, plan, whole=False):
        super().__init__(with_temporaries_as_results(plan), whole)
        self._results, self._temporaries = len(plan.results), len(plan.temporaries)

    def __call__(self, arrays, into=()):
        into = into and [*into, *[None] * self._temporaries]
        return super().__call__(arrays, into)[: self._results]


def _options():
    parser = argparse.ArgumentParser("tools/fuzz", description=__doc__.split(" Run")[0])
    parser.add_argument("--graphs", type=int, default=1000, help="how many to run (1000)")
    parser.add_argument("--seed", type=int, default=0, help="the number of the first graph (0)")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once (1)")
    parser.add_argument(
        "--sizes", action="store_true", help="call each graph at several sizes, beside new blocks"
    )
    kernels = parser.add_mutually_exclusive_group()
    kernels.add_argument(
        "--sanitize", action="store_true", help="use the address and undefined-behaviour sanitizers"
    )
    kernels.add_argument(
        "--tcc", action="store_true", help="build generated kernels with TinyCC, for long runs"
    )
    parser.add_argument("--log", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.graphs < 1 or options.jobs < 1 or options.seed < 0:
        parser.error("--graphs and --jobs must be positive, and --seed not negative")
    if options.tcc and not shutil.which("tcc"):
        parser.error("--tcc needs TinyCC: install the package tcc")
    return options


def _child(seeds, options):
    if options.sanitize:
        memory.POOLED_BYTES = math.inf  # The sanitizer knows the ends of malloc's blocks only.
        executable.Executable = KeptApart
    with tempfile.TemporaryDirectory(dir=options.log.parent) as folder:
        if options.tcc:
            compiler.load_libraries = tiny_kernels.loader(folder)
        with options.log.open("w") as log:
            fuzz(seeds, log, resized_graphs.check if options.sizes else comparing.check)


def main():
    options = _options()
    seeds = range(options.seed, options.seed + options.graphs)
    if options.log:
        return _child(seeds, options)
    flags = ["--sanitize"] * options.sanitize + ["--tcc"] * options.tcc
    flags += ["--sizes"] if options.sizes else []
    size = min(BATCH, math.ceil(len(seeds) / options.jobs))
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    ran, failed = 0, []
    with (
        tempfile.TemporaryDirectory() as folder,  # The kernels are of no further use.
        concurrent.futures.ThreadPoolExecutor(options.jobs) as pool,
    ):
        environment = {**os.environ, "MINIGLUON_CACHE_DIR": str(Path(folder, "cache"))}
        environment |= {"OPENBLAS_NUM_THREADS": "1"}
        environment |= sanitizing_environment() if options.sanitize else {}
        outcomes = pool.map(lambda batch: failures(batch, flags, environment, folder), batches)
        for batch, found in zip(batches, outcomes):
            ran, failed = ran + len(batch), failed + found
            which = f": {failed}" if failed else ""
            print(f"{ran:,} graphs ran, and {len(failed):,} failed{which}.", flush=True)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
