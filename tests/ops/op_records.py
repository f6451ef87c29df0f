"""What a row of the operator table is made of. Nothing here knows minigluon."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int8", "uint8", "int32", "int64")
EVERY = (*NUMBERS, "bool")


class _Batch(int):
    pass


B = _Batch(3)  # A size that the test of empty inputs sets to 0.


class Data:
    """A random array in the dtype under test. Gradients are checked for it."""

    def __init__(self, *shape, low=-2.0, high=2.0):
        self.shape, self.low, self.high = shape, low, high

    def draw(self, rng, shape, dtype):
        if dtype in FLOATS:
            return rng.uniform(self.low, self.high, shape)
        if dtype == "bool":
            return rng.randint(0, 2, shape)
        magnitudes = rng.randint(1, 5, shape)
        signed = self.low < 0 and dtype != "uint8"
        return magnitudes * rng.choice([-1, 1], shape) if signed else magnitudes


class Given(Data):
    """Chosen numbers in the dtype under test: edges and ties, where slopes are not checked."""

    def __init__(self, values):
        self.values = np.array(values, float)
        self.shape = self.values.shape

    def draw(self, rng, shape, dtype):
        return self.values


class Fixed(Data):
    """Like `Data`, but the operator promises it no gradient."""


class State(Data):
    """Like `Data`, but the operator may write to it, so it cannot ask for a gradient."""


class Index:
    """Random whole numbers from `low` until below `high`, in a dtype of their own."""

    def __init__(self, *shape, low=0, high, dtype="float32"):
        self.shape, self.low, self.high, self.dtype = shape, low, high, dtype

    def draw(self, rng, shape, dtype):
        return rng.randint(self.low, self.high, shape)


def positive(*shape):
    return Data(*shape, low=0.5, high=2.5)


class Call:
    """Arguments for one call. Results have the dtype under test, unless `gives` names theirs.

    That may also be a function of the dtype under test.
    """

    def __init__(self, *inputs, gives=None, training=False, **attributes):
        self.inputs, self.attributes = inputs, attributes
        self.gives, self.training = gives, training

    def holds(self, kind):
        return any(type(given) is kind for given in self.inputs)

    @property
    def has_batch(self):
        return any(n is B for given in self.inputs for n in getattr(given, "shape", ()))


class Drawn(NamedTuple):
    """What the reference of a random operator returns: a shape and a SciPy distribution."""

    shape: tuple
    distribution: Any


@dataclasses.dataclass
class Row:
    """One operator.

    `reference` takes the inputs as float64 NumPy arrays, and the attributes. `bad` maps words of
    each expected complaint to a call that earns it. `slopes` is False where the gradient is not
    that of the values. An operator that holds a function is reached `through` another, which takes
    `F` and the inputs.
    """

    name: str
    reference: Callable
    samples: list
    bad: dict
    dtypes: tuple = FLOATS
    slopes: bool = True
    through: Callable | None = None

    @property
    def is_numpy(self):
        return self.name.startswith("np.")

    @property
    def is_private(self):
        return self.name.startswith(("_", "np._"))
