"""A Hypothesis strategy for whole graphs, written in public operators."""

import dataclasses
import math

import numpy as np
from hypothesis import strategies as st

from minigluon import autograd, nd
from minigluon.support import config

SIZES = [1, 2, 3, 4, 5, 6, 8, 12, 17, 64, 70, 1100]
MOST_ELEMENTS = 90_000
ROUNDING = {"float64": 1e-11, "float32": 3e-5, "float16": 1e-2, "bfloat16": 8e-2}
LAYOUTS = ["dense", "dense", "dense", "transposed", "stepped", "reversed"]


@dataclasses.dataclass
class Input:
    shape: tuple
    dtype: str
    layout: str = "dense"

    def array(self, seed):
        random = np.random.default_rng(seed)
        whole = "int" in self.dtype
        values = random.integers(-4, 9, self.shape) if whole else random.normal(size=self.shape)
        dense = nd.array(values, dtype=self.dtype).asnumpy()
        if self.layout == "transposed":
            dense = np.asfortranarray(dense)
        elif self.layout == "stepped":
            dense = np.repeat(dense, 2, axis=-1)[..., ::2]
        elif self.layout == "reversed":
            dense = dense[::-1].copy()[::-1]
        return nd.from_numpy(dense)


@dataclasses.dataclass
class Call:
    operator: str
    operands: tuple
    attributes: dict

    def __call__(self, F, values):
        operands = [values[i] if isinstance(i, int) else i for i in self.operands]
        return getattr(F, self.operator)(*operands, **self.attributes)


@dataclasses.dataclass
class Recipe:
    """A step is an input or a call, whose operands are earlier steps (int) or numbers (float)."""

    steps: list
    outputs: list

    def inputs(self):
        return [step.array(i) for i, step in enumerate(self.steps) if isinstance(step, Input)]

    def __call__(self, F, *inputs):
        values, given = [], iter(inputs)
        for step in self.steps:
            values.append(next(given) if isinstance(step, Input) else step(F, values))
        return [values[i] for i in self.outputs]


class Drawing:
    """Grows a recipe, running each step to learn its type.

    A kink (relu, max, a comparison) is only put on an exact value, one that every back end gives
    bit for bit. Elsewhere a last-bit difference could rightly flip it.
    """

    def __init__(self, draw):
        self.draw, self.steps, self.values, self.exact = draw, [], [], []

    def choose(self, options):
        return self.draw(st.sampled_from(list(options)))

    def input(self, shape, dtype):
        step = Input(tuple(shape), dtype, self.choose(LAYOUTS))
        self.values.append(step.array(len(self.steps)))
        self.steps.append(step)
        self.exact.append(True)
        return len(self.steps) - 1

    def call(self, operator, *operands, exact=True, **attributes):
        self.steps.append(Call(operator, operands, attributes))
        self.values.append(self.steps[-1](nd, self.values))
        self.exact.append(exact and all(self.exact[i] for i in operands if isinstance(i, int)))
        return len(self.steps) - 1

    def shape(self, x):
        return self.values[x].shape

    def dtype(self, x):
        return np.dtype(self.values[x].dtype).name

    def axis(self, x):
        return self.choose(range(len(self.shape(x))))

    def floating(self, x):
        return x if "float" in self.dtype(x) else self.call("cast", x, dtype="float32")

    def partner(self, x):
        """Return a value that broadcasts with `x`: an earlier one if possible, or a new input."""
        shape = self.shape(x)
        fits = [
            i
            for i, value in enumerate(self.values)
            if ("float" in self.dtype(x) or self.exact[i])
            and value.ndim <= len(shape)
            and all(n in (1, m) for n, m in zip(value.shape[::-1], shape[::-1]))
        ]
        if self.choose([True, True, False]):
            y = self.choose(fits[::-1])
            return (
                y if self.dtype(y) == self.dtype(x) else self.call("cast", y, dtype=self.dtype(x))
            )
        return self.input([self.choose([n, n, 1]) for n in shape], self.dtype(x))

    def unary(self, x):
        if self.exact[x] and self.choose([True, False]):
            return self.call(self.choose(["relu", "abs", "negative", "sign", "floor"]), x)
        return self.call(
            self.choose(["tanh", "sigmoid", "sin", "erf", "softsign"]),
            self.floating(x),
            exact=False,
        )

    def binary(self, x):
        x = self.floating(x) if self.choose([True, True, False]) else x
        y = (
            self.choose([-1.5, 0.25, 2.0])
            if self.choose([False, False, False, True])
            else self.partner(x)
        )
        names = ["add", "multiply", "subtract"]
        if self.exact[x] and (isinstance(y, float) or self.exact[y]):
            names.append("greater")
            # Integers refuse a bound that they cannot hold.
            if not isinstance(y, float) or self.values[x].dtype not in (np.int32, np.int8):
                names += ["maximum", "minimum"]
        return self.call(self.choose(names), x, y)

    def cast(self, x):
        dtypes = ["float32", "float64", "float16", "bfloat16"] + ["int32", "int8"] * self.exact[x]
        return self.call("cast", x, dtype=self.choose(dtypes))

    def where(self, x):
        other = self.call("broadcast_like", self.partner(x), x)
        return self.call("where", self.input(self.shape(x), "int32"), x, other)

    def reduce(self, x):
        axes = tuple({self.axis(x), self.axis(x)})
        how = self.choose(["mean", "sum"] + ["max", "min"] * self.exact[x])
        keep = self.choose([True, True, False])
        x = self.floating(x) if how == "mean" else x
        exact = how in ("max", "min") or "int" in self.dtype(x)
        result = self.call(how, x, axis=axes, keepdims=keep, exact=exact)
        return self.call("subtract", x, result) if keep and self.choose([True, False]) else result

    def softmax(self, x):
        name = self.choose(["softmax", "log_softmax"])
        return self.call(name, self.call("tanh", self.floating(x), exact=False), axis=self.axis(x))

    def dropout(self, x):
        return self.call("Dropout", self.floating(x), p=0.5, axes=self.choose([(), (0,)]))

    def transpose(self, x):
        return self.call(
            "transpose", x, axes=tuple(self.draw(st.permutations(range(len(self.shape(x))))))
        )

    def reshape(self, x):
        rest, shape = self.values[x].size, []
        for _ in range(self.choose([1, 0, 2, 3])):
            shape.append(self.choose(n for n in SIZES if rest % n == 0))
            rest //= shape[-1]
        return self.call("reshape", x, shape=(*shape, rest)[:: self.choose([1, -1])])

    def slice(self, x):
        axis = self.axis(x)
        begin, step = self.choose(range(min(self.shape(x)[axis], 4))), self.choose([1, 1, 2, -1])
        begin, lead = begin if step > 0 else -1 - begin, (None,) * axis
        return self.call("slice", x, begin=(*lead, begin), end=(*lead, None), step=(*lead, step))

    def grow(self, x):
        if 3 * self.values[x].size > MOST_ELEMENTS or len(self.shape(x)) > 4:
            return x
        axis, how = self.axis(x), self.choose(["concat", "stack", "repeat", "tile"])
        if how in ("concat", "stack"):
            y = self.call("broadcast_like", self.partner(x), x)
            return self.call(how, x, y, **{"dim" if how == "concat" else "axis": axis})
        return self.call(
            how, x, **({"repeats": 3, "axis": axis} if how == "repeat" else {"reps": 2})
        )

    def take(self, x):
        axis = self.axis(x)
        if 5 * self.values[x].size // self.shape(x)[axis] > MOST_ELEMENTS:
            return x
        return self.call("take", x, self.input([5], "int32"), axis=axis)

    def product(self, x):
        x, width = self.floating(x), self.choose([1, 3, 17])
        if width * self.values[x].size // self.shape(x)[-1] > MOST_ELEMENTS:
            return x
        weight = self.call("multiply", self.input([self.shape(x)[-1], width], self.dtype(x)), 0.25)
        return self.call("dot", x, weight, exact=False)


MOVES = [
    *["binary"] * 4,
    *["unary", "reduce", "transpose", "reshape"] * 2,
    *["cast", "where", "softmax", "dropout", "slice", "grow", "take", "product"],
]


@st.composite
def recipes(draw):
    drawing, shape = Drawing(draw), []
    for _ in range(drawing.choose([2, 3, 1, 4])):
        shape.append(drawing.choose(n for n in SIZES if n * math.prod(shape) <= MOST_ELEMENTS))
    dtype = drawing.choose(["float32", "float32", "float64", "float16", "int32"])
    with config.override(backend="reference"), autograd.train_mode():
        made = [drawing.input(shape, dtype)]
        for _ in range(drawing.choose(range(2, 13))):
            source = drawing.choose([made[-1]] * 2 * len(made) + made)
            made.append(getattr(drawing, drawing.choose(MOVES))(source))
    others = draw(st.lists(st.sampled_from(made), max_size=3))
    return Recipe(drawing.steps, [made[-1], *others])
