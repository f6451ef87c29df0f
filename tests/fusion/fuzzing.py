"""Compares compiled random graphs with their imperative runs on NumPy. Run it with tools/fuzz."""

import argparse
import dataclasses
import math
import os
import random
import shlex
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
from awkward_graphs import awkward_recipe
from test_random_graphs import ROUNDING

import minigluon as mx
from minigluon import autograd, config, nd
from minigluon.backend.cpu import memory
from minigluon.gluon import nn

SANITIZERS = "-g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
THREADS = (1, 2, 7)
# Which zero is the larger is left open, as it is in NumPy.
_CHOOSE_A_ZERO = {"maximum", "minimum", "max", "min", "relu"}


def _heads(outputs):
    rng = np.random.RandomState(1)
    return [nd.array(rng.randn(*y.shape), dtype=y.dtype) for y in outputs]


def run(block, recipe, seed):
    """Return the outputs, and the gradients of some of them. The seed chooses how to get those."""
    rng, inputs = random.Random(seed), recipe.inputs()
    for x in inputs:
        x.attach_grad(rng.choice(["write", "write", "add"]))
    mx.random.seed(0)
    with autograd.record():
        outputs = block(*inputs)
        used = [outputs[0], *(y for y in outputs[1:] if rng.random() < 0.7)]
        if rng.random() < 0.25:  # Second derivatives. Every input is a head, so each is reached.
            used += [x * x for x in inputs]
            used = autograd.grad(used, inputs, _heads(used), create_graph=True)
            used = [grad + x for grad, x in zip(used, inputs)]
    values = [y.copy() for y in outputs]
    for x in inputs if rng.random() < 0.3 else ():  # The gradients belong to the recorded pass.
        if x._data.flags.writeable:
            x[:] = 1
    autograd.backward(used, _heads(used))
    return [x.asnumpy() for x in (*values, *(x.grad for x in inputs))]


def _rounding(recipe):
    """Return the error to allow, and whether all of the graph's values are finite."""
    everything = dataclasses.replace(recipe, outputs=range(len(recipe.steps)))
    with autograd.train_mode():
        values = [value.asnumpy() for value in everything(nd, *recipe.inputs())]
    floats = [value for value in values if value.dtype.name in ROUNDING]
    sizes = [np.abs(value.astype(float)) for value in floats]
    largest = max([1, *(size[np.isfinite(size)].max(initial=0) for size in sizes)])
    coarsest = max([0, *(ROUNDING[value.dtype.name] for value in floats)])
    return coarsest * largest, all(np.isfinite(size).all() for size in sizes)


def _assert_same(got, wanted, signed_zeros):
    if got.dtype.name in ROUNDING:
        got, wanted = got.astype(float), wanted.astype(float)
    np.testing.assert_array_equal(got, wanted)
    if signed_zeros:
        zero = wanted == 0
        np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(wanted[zero]), "zeros")


def _assert_close(got, wanted, allowed, same_infinities):
    got, wanted = got.astype(float), wanted.astype(float)
    if same_infinities:  # Rounding decides between NaN and infinity: inf * 0, or inf * 1e-9.
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(wanted), "what is finite")
    finite = np.isfinite(got) & np.isfinite(wanted)
    if finite.any():
        scale = max(1, np.abs(wanted[finite]).max(), wanted.size**-0.5 * 30)
        np.testing.assert_allclose(got[finite], wanted[finite], rtol=0, atol=allowed * scale)


def check(seed):
    """Raise if graph number `seed` gives other results once it is compiled."""
    recipe, exact = awkward_recipe(seed)
    block = nn.HybridLambda(recipe.__call__)
    with config.override(backend="reference"):
        expected, (allowed, all_finite) = run(block, recipe, seed), _rounding(recipe)
    block.hybridize()
    runs = []
    for threads in THREADS:
        with config.override(backend="native", threads=threads):  # A fallback is then an error.
            runs.append(run(block, recipe, seed))
    signed_zeros = _CHOOSE_A_ZERO.isdisjoint(getattr(x, "operator", "") for x in recipe.steps)
    for place, (wanted, got, *others) in enumerate(zip(expected, *runs, strict=True)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        for other in others:
            _assert_same(other, got, True)
        if place < len(exact) and exact[place]:
            _assert_same(got, wanted, signed_zeros)
        else:
            is_output = place < len(exact)
            finite_gradient = all_finite and np.isfinite(wanted.astype(float)).all()
            _assert_close(got, wanted, allowed, is_output or finite_gradient)


def fuzz(seeds, progress):
    """Check each graph, and return the exit status. `progress` names the graph that is running."""
    failed = []
    for seed in seeds:
        progress.write_text(str(seed))
        try:
            check(seed)
        except Exception:
            failed.append(seed)
            print(f"Graph {seed} failed:\n{traceback.format_exc()}", flush=True)
    progress.unlink(missing_ok=True)
    print(f"{len(seeds):,} graphs ran, and {len(failed):,} failed{f': {failed}' * bool(failed)}.")
    return int(bool(failed))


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


def main():
    parser = argparse.ArgumentParser("tools/fuzz", description=__doc__.split(" Run")[0])
    parser.add_argument("--graphs", type=int, default=1000, help="how many to run (1000)")
    parser.add_argument("--seed", type=int, default=0, help="the number of the first graph (0)")
    parser.add_argument(
        "--sanitize", action="store_true", help="use the address and undefined-behaviour sanitizers"
    )
    parser.add_argument("--progress", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.graphs < 1 or options.seed < 0:
        parser.error("--graphs must be positive, and --seed not negative")
    seeds = range(options.seed, options.seed + options.graphs)
    if options.progress:
        if options.sanitize:
            memory.POOLED_BYTES = math.inf  # The sanitizer knows the ends of malloc's blocks only.
        return fuzz(seeds, options.progress)

    # The graphs run in a child, so that a crash is reported too. Its kernels are of no further use.
    with tempfile.TemporaryDirectory() as folder:
        progress = Path(folder, "progress")
        environment = {**os.environ, "MINIGLUON_CACHE_DIR": str(Path(folder, "cache"))}
        environment |= sanitizing_environment() if options.sanitize else {}
        child = [sys.executable, __file__, *sys.argv[1:], "--progress", str(progress)]
        status = subprocess.run(child, env=environment).returncode
        if progress.exists():
            seed = int(progress.read_text())
            print(f"{seed - seeds[0]:,} graphs ran, and then graph {seed} ended the process.")
        return int(status != 0)


if __name__ == "__main__":
    sys.exit(main())
