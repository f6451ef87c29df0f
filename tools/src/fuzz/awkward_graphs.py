"""The random graphs, widened with awkward numbers, shapes and layouts, and with control flow."""

import dataclasses
import math
import random

import numpy as np

import minigluon as mx
from fuzz.random_graphs import LAYOUTS, MOST_ELEMENTS, MOVES, Call, Drawing, Input, Recipe
from minigluon import autograd, nd
from minigluon.base import MXNetError
from minigluon.support import config

SIZES = [1, 1, 2, 3, 4, 5, 7, 9, 15, 16, 17, 31, 33, 63, 64, 65, 129, 1023, 1025]
DTYPES = [*["float32"] * 4, "float64", "float16", "bfloat16", "int32", "int64", "int8", "uint8"]
MOST_STEPS = 7
LIMITS = [*[2000] * 5, 20_000, 20_000, MOST_ELEMENTS]  # On the elements of the first input.
MORE_MOVES = [
    *["quotient", "wide_product", "loop", "positive"] * 2,
    *["normalize", "convolve", "pool", "pad", "pick", "order", "cumsum", "batch_product", "mask"],
]
_PRODUCTS = {"multiply", "dot", "Convolution", "LayerNorm"}
_DRAW_FROM_SIZES = {
    "reshape",
    "slice",
    "take",
    "product",
    "convolve",
    "pool",
    "pad",
    "batch_product",
}


@dataclasses.dataclass
class AwkwardInput(Input):
    extreme: bool = False  # Whether some values are NaN, infinite, zero or at the dtype's limits.
    alias: int | None = None  # The earlier step whose memory this one shares.

    def array(self, seed):
        array = super().array(seed)
        data, rng = array._data, np.random.default_rng(seed + 1000)
        if self.extreme and data.size:
            limits = np.iinfo(self.dtype) if "int" in self.dtype else None
            extremes = [limits.min, limits.max, 0] if limits else [np.nan, np.inf, -np.inf, 0, -0.0]
            for _ in range(rng.integers(1, 6)):
                data[tuple(rng.integers(self.shape))] = extremes[rng.integers(len(extremes))]
        if self.layout == "overlapping":
            return nd.from_numpy(np.broadcast_to(data[..., :1], data.shape))
        return array


class AwkwardRecipe(Recipe):
    def inputs(self):
        made = {}
        for i, step in enumerate(self.steps):
            if isinstance(step, Input):
                shares = step.alias is not None
                made[i] = nd.from_numpy(made[step.alias]._data) if shares else step.array(i)
        return list(made.values())


def _recurrent(F, x, weight):
    def step(row, state):
        state = F.tanh(F.dot(state, weight) + row)
        return state, state

    return F.contrib.foreach(step, x, x[0])


def _running(F, x, weight):
    def step(row, states):
        return states[1], [states[1] * 0.5 + row, states[0]]  # The states change places.

    rows, (last, _) = F.contrib.foreach(step, x, [x[0], x[-1]])
    return rows, last


def _nested(F, x, weight):
    def step(row, state):
        inner, last = _running(F, F.stack(row, state, row), weight)
        return inner[1], F.tanh(last)

    return F.contrib.foreach(step, x, x[0])


def _branching(F, x, weight):
    def step(row, states):
        total, turn = states
        total = F.contrib.cond(turn > 0, lambda: F.sin(total + row), lambda: total * 0.5 - row)
        return total, [total, -turn]

    rows, (last, _) = F.contrib.foreach(step, x, [x[0], F.ones((1,))])
    return rows, last


LOOPS = {loop.__name__: loop for loop in (_recurrent, _running, _nested, _branching)}


class Loop(Call):
    """One of `LOOPS` along axis 0. With `both_ways`, a second one runs beside it."""

    def __call__(self, F, values):
        x, weight = (values[i] for i in self.operands)
        rows, last = LOOPS[self.operator](F, x, weight)
        if self.attributes["both_ways"]:
            rows = rows + LOOPS[self.operator](F, F.flip(x, 0), weight)[0]
        return F.add(rows, F.expand_dims(last, 0))


class AwkwardDrawing(Drawing):
    """Draws from a seed, so that a graph can be had again from its number alone."""

    def __init__(self, seed):
        super().__init__(None)
        self.random = random.Random(seed)
        self.extreme = self.choose([True, False, False])

    def choose(self, options):
        return self.random.choice(list(options))

    def input(self, shape, dtype):
        step = AwkwardInput(tuple(shape), dtype, self.choose([*LAYOUTS, "overlapping"]))
        step.extreme = self.extreme and self.choose([True, False])
        value = step.array(len(self.steps))
        for i, other in enumerate(self.steps):
            alike = isinstance(other, Input) and (other.shape, other.dtype) == (step.shape, dtype)
            if alike and self.choose([True, False, False]):
                step.alias, value = i, self.values[i]
        self.values.append(value)
        self.steps.append(step)
        self.exact.append(True)
        return len(self.steps) - 1

    def call(self, operator, *operands, **attributes):
        if operator in _PRODUCTS:
            operands = self.beside_no_rounding(operands, operator == "LayerNorm")
        return super().call(operator, *operands, **attributes)

    def beside_no_rounding(self, operands, rounds):
        """Clip the infinities of factors if another is inexact: inf * 0 and inf * 1e-9 differ."""
        steps = [i for i in operands if isinstance(i, int)]
        return [
            self.call("clip", i, a_min=-4, a_max=4)
            if isinstance(i, int)
            and (rounds or not all(self.exact[other] for other in steps if other != i))
            and np.isinf(self.values[i]._data).any()
            else i
            for i in operands
        ]

    def transpose(self, x):
        axes = range(len(self.shape(x)))
        return self.call("transpose", x, axes=tuple(self.random.sample(axes, len(axes))))

    def quotient(self, x):
        if "float" in self.dtype(x) or not self.exact[x]:
            return self.binary(x)
        return self.call(self.choose(["divide", "modulo"]), x, self.partner(x))

    def wide_product(self, x):
        x, width = self.floating(x), self.choose(SIZES[:-2])
        if width * self.values[x].size > MOST_ELEMENTS * self.shape(x)[-1]:
            return x
        return self.call("dot", x, self.weight(x, width), exact=False)

    def weight(self, x, width):
        depth = self.shape(x)[-1]
        return self.call("multiply", self.input([depth, width], self.dtype(x)), 0.5 / (depth or 1))

    def loop(self, x):
        shape = self.shape(x)
        if len(shape) < 2 or shape[0] > MOST_STEPS or shape[-1] > 129 or 0 in shape:
            return self.binary(x)
        x = self.floating(x)
        operands = x, self.weight(x, shape[-1])
        step = Loop(self.choose(LOOPS), operands, {"both_ways": self.choose([True, False])})
        self.values.append(step(nd, self.values))
        self.steps.append(step)
        self.exact.append(False)
        return len(self.steps) - 1

    def positive(self, x):
        """Apply what needs an argument away from zero."""
        x = self.call("add", self.call("sigmoid", self.floating(x), exact=False), 0.5)
        name = self.choose(["exp", "log", "sqrt", "rsqrt", "reciprocal", "divide", "power"])
        if name == "divide":
            return self.call(name, self.partner(x), x)
        return self.call(name, x, -1.5) if name == "power" else self.call(name, x)

    def normalize(self, x):
        x, axis = self.floating(x), self.axis(x)
        gamma, beta = (self.input([self.shape(x)[axis]], self.dtype(x)) for _ in range(2))
        return self.call("LayerNorm", x, gamma, beta, axis=axis, eps=0.5, exact=False)

    def window(self, x):
        """Return the attributes of a window over all axes but the first two."""
        space = self.shape(x)[2:]
        kernel = [self.choose(k for k in (1, 2, 3) if k <= n) for n in space]
        stride, pad = (
            [self.choose([1, 1, 2, 3]) for _ in space],
            [self.choose([0, k // 2]) for k in kernel],
        )
        return {"kernel": tuple(kernel), "stride": tuple(stride), "pad": tuple(pad)}

    def convolve(self, x):
        shape = self.shape(x)
        if not 3 <= len(shape) <= 4 or shape[1] > 65 or self.values[x].size > 4000 * shape[1]:
            return self.grow(x)
        x, window = self.floating(x), self.window(x)
        if len(shape) == 4 and self.values[x].size < 1500 * shape[1] and self.choose([True, False]):
            wide = {"kernel": (3, 3), "pad": (1, 1)}  # The second is for Winograd's method.
            return self.filtered(self.filtered(x, 33, 1, wide), 36, 1, wide)
        groups = self.choose([1, 1, shape[1]])
        filters = groups * self.choose([1, 2] if groups > 1 else [1, 5, 17])
        return self.filtered(x, filters, groups, window)

    def filtered(self, x, filters, groups, window):
        kind = [filters, self.shape(x)[1] // groups, *window["kernel"]]
        weight = self.call("multiply", self.input(kind, self.dtype(x)), 1 / math.prod(kind[1:]))
        sizes = {"num_filter": filters, "num_group": groups, "no_bias": True}
        return self.call("Convolution", x, weight, **window, **sizes, exact=False)

    def pool(self, x):
        if not 3 <= len(self.shape(x)) <= 5:
            return self.grow(x)
        how = self.choose(["avg", "sum"] + ["max"] * 2 * self.exact[x])
        x = self.floating(x)
        return self.call("Pooling", x, **self.window(x), pool_type=how, exact=how == "max")

    def pad(self, x):
        shape = self.shape(x)
        if len(shape) != 4 or 9 * self.values[x].size > MOST_ELEMENTS:
            return self.call("flip", x, axis=self.axis(x))
        widths = [self.choose(range(min(n, 3))) for n in shape[2:] for _ in range(2)]
        mode = self.choose(["constant", "edge", "reflect"])
        return self.call("pad", x, mode=mode, pad_width=(0, 0, 0, 0, *widths))

    def pick(self, x):
        axis, shape = self.axis(x), list(self.shape(x))
        shape[axis] = 1
        how = {"axis": axis, "keepdims": True, "mode": self.choose(["clip", "wrap"])}
        return self.call("pick", x, self.input(shape, "int32"), **how)

    def order(self, x):
        if not self.exact[x]:
            return self.unary(x)
        name = self.choose(["argmax", "argmin", "sort", "argsort"])
        how = {"is_ascend": self.choose([True, False])} if "sort" in name else {"keepdims": True}
        return self.call(name, x, axis=self.axis(x), **how)

    def cumsum(self, x):
        return self.call("cumsum", x, axis=self.axis(x), exact="int" in self.dtype(x))

    def batch_product(self, x):
        shape = self.shape(x)
        if len(shape) < 3 or self.values[x].size * shape[-2] > MOST_ELEMENTS * shape[-1]:
            return self.transpose(x)
        x = self.call("tanh", self.floating(x), exact=False)
        return self.call("batch_dot", x, self.call("multiply", x, 1 / shape[-1]), transpose_b=True)

    def mask(self, x):
        if len(self.shape(x)) < 2:
            return self.where(x)
        lengths = self.input([self.shape(x)[1]], "int32")
        return self.call("SequenceMask", x, lengths, use_sequence_length=True, value=2.0)

    def move(self, x):
        name = self.choose([*MOVES, *MOVES, *MORE_MOVES])
        if not self.values[x].size and name in _DRAW_FROM_SIZES:
            return x
        count = len(self.steps)
        try:
            return getattr(self, name)(x)
        except MXNetError:
            if self.values[x].size:
                raise
            del self.steps[count:], self.values[count:], self.exact[count:]
            return x  # Nothing has no maximum, for one.


def awkward_recipe(seed):
    """Return a recipe, and its drawing, which holds each step's value and whether that is exact."""
    drawing, shape = AwkwardDrawing(seed), []
    limit = drawing.choose(LIMITS)
    for _ in range(drawing.choose([1, 2, 2, 3, 3, 4, 4])):
        shape.append(drawing.choose(n for n in SIZES if n * math.prod(shape) <= limit))
    drawing.random.shuffle(shape)
    if drawing.random.random() < 0.05:
        shape[drawing.choose(range(len(shape)))] = 0
    mx.random.seed(0)
    with config.override(backend="reference"), autograd.train_mode():
        made = [drawing.input(shape, drawing.choose(DTYPES))]
        for _ in range(drawing.choose(range(2, 11))):
            made.append(drawing.move(drawing.choose([made[-1]] * 2 * len(made) + made)))
    outputs = [made[-1], *drawing.random.choices(made, k=drawing.choose(range(4)))]
    return AwkwardRecipe(drawing.steps, outputs), drawing
