"""The random graphs, widened with awkward numbers, shapes and layouts, and with control flow."""

import dataclasses
import math
import random

import numpy as np
from random_graphs import LAYOUTS, MOST_ELEMENTS, MOVES, Call, Drawing, Input, Recipe

from minigluon import autograd, config, nd
from minigluon.base import MXNetError

SIZES = [1, 1, 2, 3, 4, 5, 7, 9, 15, 16, 17, 31, 33, 63, 64, 65, 129, 1023, 1025]
DTYPES = [*["float32"] * 4, "float64", "float16", "bfloat16", "int32", "int64", "int8", "uint8"]
MOST_STEPS = 17


@dataclasses.dataclass
class AwkwardInput(Input):
    extreme: bool = False  # Whether some values are NaN, infinite, zero or at the dtype's limits.
    alias: int | None = None  # The earlier step whose memory this one shares.

    def array(self, seed):
        array = super().array(seed)
        data, rng = array._data, np.random.RandomState(seed + 1000)
        if self.extreme and data.size:
            limits = np.iinfo(self.dtype) if "int" in self.dtype else None
            extremes = [limits.min, limits.max, 0] if limits else [np.nan, np.inf, -np.inf, 0, -0.0]
            for _ in range(rng.randint(1, 6)):
                data[tuple(map(rng.randint, self.shape))] = extremes[rng.randint(len(extremes))]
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

    def move(self, x):
        name = self.choose([*MOVES, "quotient", "quotient", "wide_product", *["loop"] * 3])
        if not self.values[x].size and name in ("reshape", "slice", "take", "product"):
            return x  # They draw from its sizes.
        count = len(self.steps)
        try:
            return getattr(self, name)(x)
        except MXNetError:
            if self.values[x].size:
                raise
            del self.steps[count:], self.values[count:], self.exact[count:]
            return x  # Nothing has no maximum, for one.


def awkward_recipe(seed):
    """Return a recipe, and for each output whether every back end must give the same numbers."""
    drawing, shape = AwkwardDrawing(seed), []
    for _ in range(drawing.choose([1, 2, 2, 3, 3, 4])):
        shape.append(drawing.choose(n for n in SIZES if n * math.prod(shape) <= MOST_ELEMENTS))
    if drawing.random.random() < 0.05:
        shape[drawing.choose(range(len(shape)))] = 0
    with config.override(backend="reference"), autograd.train_mode():
        made = [drawing.input(shape, drawing.choose(DTYPES))]
        for _ in range(drawing.choose(range(2, 13))):
            made.append(drawing.move(drawing.choose([made[-1]] * 2 * len(made) + made)))
    outputs = [made[-1], *drawing.random.choices(made, k=drawing.choose(range(4)))]
    return AwkwardRecipe(drawing.steps, outputs), [drawing.exact[i] for i in outputs]
