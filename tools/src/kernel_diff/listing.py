"""Prints the steps of some workloads as JSON, for the minigluon in the current folder."""

from __future__ import annotations

import json
import sys

from benchmark import on_minigluon
from benchmark.workloads import WORKLOADS

import minigluon as mx
from minigluon import autograd


def steps_of(name: str) -> dict[str, list[tuple[str, str]]]:
    """Return a title and a source for each step of a training pass, forward and backward."""
    workload = WORKLOADS[name]
    model = on_minigluon.MODELS[workload.model](workload.standard)
    model.initialize(mx.init.Zero())
    inputs, _ = on_minigluon.arrays_of(workload, workload.standard)
    with autograd.record():
        report = mx.explain(model, *inputs)
    return {
        f"{name} {direction}": [(" ".join(x.operators), x.source) for x in steps]
        for direction, steps in (("forward", report.forward), ("backward", report.backward))
    }


if __name__ == "__main__":
    with mx.config.override(backend="reference"):  # Compiles nothing.
        print(json.dumps({k: v for name in sys.argv[1:] for k, v in steps_of(name).items()}))
