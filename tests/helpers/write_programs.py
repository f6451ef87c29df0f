"""Random programs that write to parts of arrays, to be run imperatively and hybridized."""

import numpy as np
from hypothesis import strategies as st

from minigluon import autograd, gluon, nd

SHAPE = (3, 4, 2)


class Calling(gluon.HybridBlock):
    def __init__(self, function, hybrid=True):
        super().__init__()
        self.function = function
        self.hybridize(hybrid)

    def forward(self, *args):
        return self.function(*args)


def _items(size):
    """In a key, texts and the tuple stand for what is made from the index arrays."""
    bounds = st.none() | st.integers(-size - 1, size + 1)
    slices = st.builds(slice, bounds, bounds, st.sampled_from([None, None, 2, -1]))
    ways = ["one", "many", "window", (1, 0, 1)]
    arrays = st.sampled_from([*ways, "from the end"] if size > 2 else ways)
    return st.integers(-size, size - 1) | slices | st.just(slice(None)) | arrays


@st.composite
def keys(draw):
    items = [draw(_items(size)) for size in SHAPE]
    count = draw(st.integers(1, 3))
    items = [..., *items[-count:]] if draw(st.booleans()) else items[:count]
    if draw(st.integers(0, 4)) == 0:
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


_KINDS = ["number", "array", "add", "scale", "move", "keep", "through a view", "sum", "whole"]
programs = st.lists(
    st.tuples(st.sampled_from(_KINDS), st.integers(0, 1), keys()), min_size=1, max_size=5
)


def _function_of(statements, state):
    def function(x, w, one, many):
        made = {"one": one, "many": many, "window": slice(one, one + 1), (1, 0, 1): [1, 0, 1]}
        made["from the end"] = slice(one - 3, one - 2)
        arrays, results = [x, nd.zeros(SHAPE, x.ctx), state], []
        for kind, which, key in statements:
            key = tuple(made[i] if isinstance(i, str | tuple) else i for i in key)
            _run(kind, arrays[which], arrays[which + 1], key, w, results)
        return [each * 2 for each in (*results, *arrays[1:2])]

    return function


def _run(kind, x, other, key, w, results):
    if kind == "number":
        other[key] = 7
    elif kind == "array":
        part = x[key]
        x[key] = nd.arange(part.size, ctx=x.ctx).reshape_like(part) * w if part.size else w
    elif kind == "add":
        x[key] += w
    elif kind == "scale":
        other[key] *= x[key] % 3
    elif kind == "move":
        x[1:] = x[:-1]
    elif kind == "keep":
        results.append(x[key])
    elif kind == "through a view":
        x.reshape(-1, 2)[1::3][:, 0] = w
        x[1][2] = w * 3
    elif kind == "sum":
        results.append(x.sum(axis=1))
    else:
        x -= w


def outcome(statements, hybrid, ctx=None, recorded=False):
    """Return all that two calls leave."""
    numbers = np.arange(24).reshape(SHAPE)
    x, state, w = nd.array(numbers, ctx), nd.array(-numbers, ctx), nd.array([2], ctx)
    block, seen = Calling(_function_of(statements, state), hybrid), []
    w.attach_grad()
    for one, many in ([0], [1, -2, 1]), ([1], [0, 0, -1]):
        indices = nd.array(one, ctx, "int32"), nd.array(many, ctx)
        with autograd.record() if recorded else autograd.pause():
            results = block(x, w, *indices)
            total = sum((each * each).sum() for each in (*results, x, state)) + w
        if recorded:
            total.backward()
        seen += [each.asnumpy().tolist() for each in (*results, x, state, w.grad)]
    return seen
