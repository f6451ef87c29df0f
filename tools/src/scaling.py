"""Times data-parallel training on this machine, with one thread and a fixed batch for each rank."""

from __future__ import annotations

import argparse
import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import minigluon as mx
from minigluon import autograd, distributed, gluon, nd
from minigluon.base import Shape
from minigluon.support import config


def _mlp() -> gluon.Block:
    net = gluon.nn.HybridSequential()
    net.add(*(gluon.nn.Dense(256, "relu") for _ in range(24)), gluon.nn.Dense(10))
    return net


# The network, and one rank's batch.
MODELS: dict[str, tuple[Callable[[], gluon.Block], Shape]] = {
    "mlp": (_mlp, (128, 256)),
    "resnet18": (lambda: gluon.model_zoo.vision.resnet18_v1(classes=10), (16, 3, 64, 64)),
}
_COLUMNS = ("step", "step with overlap", "sum alone")


def _median_seconds(work: Callable[[], object], repeats: int) -> float:
    """Return the median time that the slowest rank takes, after two warm-up calls."""
    times = []
    for _ in range(repeats + 2):
        distributed.barrier()
        start = time.perf_counter()
        work()
        times.append(max(distributed.allgather_object(time.perf_counter() - start)))
    return statistics.median(times[2:])


def measure(name: str, repeats: int) -> dict[str, float]:
    """Return the seconds of a step, without and with MINIGLUON_OVERLAP, and of its sum."""
    build, shape = MODELS[name]
    net, x = build(), nd.random.normal(shape=shape)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-3}, "dist_sync")

    def step() -> None:
        with autograd.record():
            loss = net(x).square().mean(axis=1)
        loss.backward()
        trainer.step(len(x) * distributed.size())

    grads = [nd.zeros(p.shape) for p in net.collect_params().values() if p.grad_req != "null"]
    add_up = functools.partial(distributed.grouped_allreduce_, grads, average=False)
    figures = {"sum alone": _median_seconds(add_up, repeats)}
    for title, overlap in (("step", False), ("step with overlap", True)):
        with config.override(overlap=overlap):
            figures[title] = _median_seconds(step, repeats)
    return figures


def _launch(ranks: int, name: str, repeats: int) -> dict[str, float]:
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=places) or sys.exit("scaling: there is no mpiexec")
    program = ["-m", "scaling", "--as-rank", f"--repeats={repeats}", "--models", name]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [launcher, "-n", str(ranks), sys.executable, *program]
    return json.loads(subprocess.check_output(command, env=os.environ | threads).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/scaling", description=__doc__)
    powers = [2**n for n in range(config.read({}).threads.bit_length())]
    parser.add_argument("--ranks", type=int, nargs="+", default=powers)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.repeats, *options.ranks) < 1:
        parser.error("--ranks and --repeats must be 1 or more")
    if options.as_rank:
        figures = measure(options.models[0], options.repeats)
        if distributed.rank() == 0:
            print(json.dumps(figures))
        return
    titles = ["Model", "Ranks", *(f"{title.capitalize()} (ms)" for title in _COLUMNS), "Efficiency"]
    print("|", " | ".join(titles), "|\n|" + " --- |" * len(titles))
    for name in options.models:
        runs = {n: _launch(n, name, options.repeats) for n in sorted({1, *options.ranks})}
        for ranks, figures in runs.items():
            cells = " | ".join(f"{figures[title] * 1e3:.1f}" for title in _COLUMNS)
            efficiency = runs[1]["step"] / figures["step"]
            print(f"| {name} | {ranks} | {cells} | {efficiency:.0%} |", flush=True)


if __name__ == "__main__":
    main()
