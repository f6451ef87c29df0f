"""Random code that reads shapes, called at several sizes. Each call must give the bits, or the
error, of a block that has seen no other size.

A script is drawn at sizes that are prime, so the shapes that fit there fit at most others too.
"""

import dataclasses
import math
import random

import numpy as np

import minigluon as mx
from fuzz.random_graphs import LAYOUTS, Input
from minigluon import autograd
from minigluon.compiler.ir import Type
from minigluon.core.tracing.active import tracing
from minigluon.core.tracing.trace import Trace
from minigluon.gluon import nn
from minigluon.support import config

PRIMES = {"a": 7, "b": 11, "c": 13}
# Both sides of each threshold of a schedule: vectors, tiles, runs, partial sums and chunks.
SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 257]
SIZES += [1023, 1025, 2049, 4097, 33_000, 70_000]
NUMBERS = [0.5, 1.0, 2.0, 3.0, -1.0, 0.0, -0.0, 0.1, 1e-3, 7.25]
MOST_ELEMENTS = 300_000  # Of any value.


def _rows(x):
    return x.reshape((-1, x.shape[-1]))


def _loop(F, x, y, axis, number):
    def step(row, total):
        total = F.tanh(total * 0.5 + row)
        return total, total

    steps, last = F.contrib.foreach(step, x, F.zeros_like(x[0]))
    return steps + last


def _convolution(F, x, y, axis, number):
    picture = _rows(x).expand_dims(0).expand_dims(0)
    weight = F.sin(F.arange(18)).reshape((2, 1, 3, 3)).astype(x.dtype)
    options = {"kernel": (3, 3), "pad": (1, 1), "stride": (1 + axis % 2,) * 2}
    return F.Convolution(picture, weight, num_filter=2, no_bias=True, **options)[0]


def _pooling(F, x, y, axis, number):
    options = {"pool_type": ("avg", "max")[axis % 2], "pooling_convention": "full"}
    return F.Pooling(_rows(x).expand_dims(0), kernel=(2,), stride=(2,), **options)[0]


def _causal(F, x, y, axis, number):
    places = F.arange(x.shape[-1], dtype=x.dtype)
    return x * (places <= F.arange(x.shape[0], dtype=x.dtype).reshape((-1,) + (1,) * (x.ndim - 1)))


def _along(x, axis, part):
    return x[(slice(None),) * axis + (part,)]


# Each takes `F`, two earlier values, an axis of the first, and the call's number.
MOVES = {
    "add": lambda F, x, y, axis, number: x + y,
    "multiply": lambda F, x, y, axis, number: x * y,
    "where": lambda F, x, y, axis, number: F.where(x > y, x, x * 0.25),
    "tanh": lambda F, x, y, axis, number: F.tanh(x),
    "half": lambda F, x, y, axis, number: x.astype("float16").astype(x.dtype),
    "by a size": lambda F, x, y, axis, number: x / x.shape[axis] + x / 8 + 1 / (x.size + 1),
    "by a number": lambda F, x, y, axis, number: x * number + (1 - number) * x,
    "power": lambda F, x, y, axis, number: (F.abs(x) + 1) ** number,
    "root of a size": lambda F, x, y, axis, number: x * math.sqrt(x.shape[axis]),
    "branch": lambda F, x, y, axis, number: -x if x.shape[axis] % 2 or x.size > 64 else x * x,
    "sum": lambda F, x, y, axis, number: x.sum(axis=axis, keepdims=True),
    "mean": lambda F, x, y, axis, number: x - x.mean(axis=axis, keepdims=True),
    "total": lambda F, x, y, axis, number: x.mean(),
    "max": lambda F, x, y, axis, number: x.max(axis=axis),
    "softmax": lambda F, x, y, axis, number: F.softmax(x, axis=axis),
    "cumsum": lambda F, x, y, axis, number: F.cumsum(x, axis=axis),
    "sort": lambda F, x, y, axis, number: F.sort(x, axis=axis),
    "dropout": lambda F, x, y, axis, number: F.Dropout(x, p=0.5),
    "transpose": lambda F, x, y, axis, number: x.swapaxes(axis, -1),
    "merge": lambda F, x, y, axis, number: x.reshape((-1, *x.shape[2:])),
    "like": lambda F, x, y, axis, number: x.reshape(y.shape),
    "turn": lambda F, x, y, axis, number: x.reshape(x.shape[::-1]),
    "tail": lambda F, x, y, axis, number: _along(x, axis, slice(1, None)),
    "head": lambda F, x, y, axis, number: _along(x, axis, slice(y.shape[0])),
    "last": lambda F, x, y, axis, number: _along(x, axis, -1),
    "half way": lambda F, x, y, axis, number: _along(x, axis, slice(x.shape[axis] // 2, None)),
    "backwards": lambda F, x, y, axis, number: _along(x, axis, slice(None, None, -2)),
    "concat": lambda F, x, y, axis, number: F.concat(x, y, dim=axis),
    "repeat": lambda F, x, y, axis, number: F.repeat(x, repeats=2, axis=axis),
    "take": lambda F, x, y, axis, number: F.take(x, F.arange(y.shape[0]) * 2, axis=axis),
    "index": lambda F, x, y, axis, number: x[F.arange(3) * 2],
    "dot": lambda F, x, y, axis, number: F.dot(x, y),
    "gram": lambda F, x, y, axis, number: F.batch_dot(x, y, transpose_b=True),
    "columns": lambda F, x, y, axis, number: F.dot(_rows(x), _rows(y), transpose_a=True),
    "causal": _causal,
    "loop": _loop,
    "convolution": _convolution,
    "pooling": _pooling,
}
_COMMON = ["add", "multiply", "sum", "mean", "transpose", "dot", "gram"]


@dataclasses.dataclass
class Script:
    """An input's shape has names for sizes. A step is a move, two values, and an axis."""

    shapes: list
    layouts: list
    dtype: str
    steps: list
    outputs: list

    def shapes_at(self, sizes):
        return [tuple(sizes.get(size, size) for size in shape) for shape in self.shapes]

    def inputs(self, sizes):
        pairs = enumerate(zip(self.shapes_at(sizes), self.layouts))
        return [Input(shape, self.dtype, layout).array(seed) for seed, (shape, layout) in pairs]

    def values(self, F, number, *inputs):
        values = list(inputs)
        for move, x, y, axis in self.steps:
            values.append(MOVES[move](F, values[x], values[y], axis, number))
        return values

    def __call__(self, F, number, *inputs):
        values = self.values(F, number, *inputs)
        return [values[i] for i in self.outputs]

    def block(self):
        block = nn.HybridLambda(self.__call__)
        block.hybridize()
        return block

    def shapes_of_values(self, sizes):
        """Return the shape of each value, or None if they do not fit. Nothing is computed."""
        types = [Type(shape, np.dtype(self.dtype)) for shape in self.shapes_at(sizes)]
        try:
            trace = Trace(types, mx.cpu(), mx.sym.Symbol)
            with tracing(trace):
                return [value.shape for value in self.values(mx.sym, 2, *trace.arguments)]
        except (mx.MXNetError, ArithmeticError):
            return None


def draw_script(rng):
    """Return a script, by the choices of a `random.Random`."""
    first = rng.sample([*PRIMES, *PRIMES, 1, 4, 8, 64], rng.choice([1, 2, 2, 3, 3]))
    shapes = [first]
    for _ in range(rng.randint(0, 2)):
        broadcasts = [rng.choice([size, size, 1]) for size in first]
        shapes.append(rng.choice([broadcasts, [first[-1], rng.choice([*PRIMES, 1, 5, 40])]]))
    layouts = [rng.choice(LAYOUTS) for _ in shapes]
    script = Script(shapes, layouts, rng.choice(["float32"] * 3 + ["float64"]), [], [])
    known = script.shapes_at(PRIMES)
    for _ in range(rng.randint(2, 14)):
        x, y = rng.choice([len(known) - 1, rng.randrange(len(known))]), rng.randrange(len(known))
        script.steps.append(
            (rng.choice([*MOVES, *_COMMON * 2]), x, y, rng.randrange(len(known[x])))
        )
        found = script.shapes_of_values(PRIMES)
        if found is None or math.prod(found[-1]) > MOST_ELEMENTS // 10 or len(found[-1]) > 4:
            script.steps.pop()
        else:
            known = found
    script.outputs = [len(known) - 1, *rng.sample(range(len(known)), rng.randint(0, 1))]
    return script


def draw_sizes(rng, script):
    """Return sizes at which no value is too large. Those that do not fit are all small."""
    while True:
        sizes = {name: rng.choice(SIZES) for name in PRIMES}
        shapes = script.shapes_of_values(sizes)
        if shapes is None:
            sizes = {name: min(size, 9) for name, size in sizes.items()}
            return sizes
        if all(math.prod(filter(None, shape)) <= MOST_ELEMENTS for shape in shapes):
            return sizes


def outcome(block, script, sizes, number, how):
    """Return the bits of the results and the gradients, or else the error."""
    inputs = [x.as_in_context(mx.current_context()) for x in script.inputs(sizes)]
    for x in inputs:
        x.attach_grad()
    mx.random.seed(0)
    try:
        if how == "predict":
            return _bits(block(number, *inputs))
        with autograd.record():
            results = heads = block(number, *inputs)
            if how == "twice":  # Each input is a head, so that each is reached.
                heads = [*results, *(x * x for x in inputs)]
                grads = autograd.grad(heads, inputs, create_graph=True)
                heads = [grad * x for grad, x in zip(grads, inputs)]
            heads = [y * y for y in (heads[:1] if how == "first" else heads)]
        autograd.backward(heads)
    except (mx.MXNetError, ArithmeticError) as error:
        return type(error), str(error).replace(block.name, "the block")
    return _bits([*results, *(x.grad for x in inputs)])


def _bits(arrays):
    """Which NaN an operation gives is left open."""
    arrays = [x.asnumpy() for x in arrays]
    return [(x.shape, x.dtype, np.where(np.isnan(x), np.nan, x).tobytes()) for x in arrays]


def check_calls(rng, calls=6, backend="native"):
    """Raise unless one block, over several calls, gives what a new block gives for each."""
    script = draw_script(rng)
    block, how = script.block(), rng.choice(["predict", "all", "all", "first", "twice"])
    number, changes = 0.5, rng.random() < 0.4
    sizes = draw_sizes(rng, script)
    with config.override(backend=backend):
        for _ in range(calls):
            expected, got = (
                outcome(x, script, sizes, number, how) for x in (script.block(), block)
            )
            if got != expected:
                errors = [x if isinstance(x, tuple) else "bits" for x in (got, expected)]
                raise AssertionError(f"{script}\ndiffers at {sizes}, {number}, {how}: {errors}")
            number = rng.choice(NUMBERS) if changes else number
            sizes = _next_sizes(rng, script, sizes)


def _next_sizes(rng, script, sizes):
    """Half of the time a neighbour, which is likely to pass the same guards, or just to fail."""
    if rng.random() < 0.5:
        return draw_sizes(rng, script)
    name = rng.choice(list(PRIMES))
    near = sizes | {name: max(0, sizes[name] + rng.choice([-2, -1, 1, 2]))}
    return near if script.shapes_of_values(near) or max(near.values()) < 99 else sizes


def check(seed):
    check_calls(random.Random(seed))
