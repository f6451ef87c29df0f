"""The workloads in JAX: one jitted function for a whole step, which donates the model's state.

A model is its parameters and `apply(parameters, context, *inputs)`. Images are channels-last.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax import numpy as jnp

from benchmark import workloads
from benchmark.workloads import CLASSES, DROPOUT, LEARNING_RATE, STAGES, Case, Size, Workload

VERSION = jax.__version__
Tree = Any
Model = tuple[Tree, Callable[..., Array]]
_rng = np.random.default_rng(0)


class Context:
    """What one pass needs beside parameters: its mode, random key and BatchNorm statistics."""

    def __init__(self, training: bool, key: Array, statistics: dict[str, Array]) -> None:
        self.training, self.key, self.statistics = training, key, dict(statistics)

    def dropout(self, x: Array) -> Array:
        if not self.training:
            return x
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 1 - DROPOUT, x.shape), x / (1 - DROPOUT), 0)

    def batch_norm(self, name: str, p: Tree, x: Array) -> Array:
        moments = self.statistics[name]
        if self.training:
            moments = jnp.stack([x.mean((0, 1, 2)), x.var((0, 1, 2))])
            self.statistics[name] = 0.9 * self.statistics[name] + 0.1 * moments
        return (x - moments[0]) * (lax.rsqrt(moments[1] + 1e-5) * p["scale"]) + p["bias"]


def normal(*shape: int) -> np.ndarray:
    return 0.02 * _rng.standard_normal(shape, np.float32)


def new_dense(before: int, after: int) -> Tree:
    return {"weight": normal(before, after), "bias": np.zeros(after, np.float32)}


def new_norm(width: int) -> Tree:
    return {"scale": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}


def new_lstm(width: int, hidden: int) -> Tree:
    return {"input": new_dense(width, 4 * hidden), "state": new_dense(hidden, 4 * hidden)}


def dense(p: Tree, x: Array) -> Array:
    return x @ p["weight"] + p["bias"]


def norm(p: Tree, x: Array, epsilon: float = 1e-5) -> Array:
    return jax.nn.standardize(x, epsilon=epsilon) * p["scale"] + p["bias"]


def lstm_step(p: Tree, state: Tree, projected: Array) -> tuple[Tree, Array]:
    enter, keep, new, leave = jnp.split(projected + dense(p["state"], state[0]), 4, -1)
    cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
    output = jax.nn.sigmoid(leave) * jnp.tanh(cell)
    return (output, cell), output


def gelu(size: Size) -> Model:
    def apply(bias: Array, context: Context, x: Array) -> Array:
        x = x + bias
        return 0.5 * x * (1 + jnp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))

    return np.zeros(size.shape[-1], np.float32), apply


def dropout_add_norm(p: Tree, context: Context, x: Array, skip: Array) -> Array:
    return norm(p, context.dropout(x) + skip)


def softmax(p: Tree, context: Context, scores: Array, mask: Array) -> Array:
    return jax.nn.softmax(scores * 0.125 + (mask - 1) * 1e4)


def attention(p: Tree, context: Context, *operands: Array) -> Array:
    by_position = (x.swapaxes(1, 2) for x in operands)
    return jax.nn.dot_product_attention(*by_position, is_causal=True).swapaxes(1, 2)


def small_operators(p: Tree, context: Context, x: Array, y: Array) -> Array:
    for _ in range(workloads.EAGER_REPEATS):
        x = jnp.tanh(x * y + y) - x
    return x


def mlp(size: Size) -> Model:
    def apply(p: Tree, context: Context, x: Array) -> Array:
        return dense(p[2], jax.nn.relu(dense(p[1], jax.nn.relu(dense(p[0], x)))))

    widths = size.shape[-1], size.hidden, size.hidden // 2, CLASSES
    return list(map(new_dense, widths, widths[1:])), apply


def bilstm(size: Size) -> Model:
    def run(p: Tree, x: Array, reverse: bool) -> Array:
        start = (jnp.zeros((x.shape[1], size.hidden)),) * 2
        step = functools.partial(lstm_step, p)
        return lax.scan(step, start, dense(p["input"], x), reverse=reverse)[1]

    def apply(layers: Tree, context: Context, x: Array) -> Array:
        x = x.swapaxes(0, 1)
        for forward, backward in layers:
            x = jnp.concatenate([run(forward, x, False), run(backward, x, True)], -1)
        return x.swapaxes(0, 1)

    widths = [size.shape[-1]] + [2 * size.hidden] * (size.layers - 1)
    return [[new_lstm(width, size.hidden) for _ in range(2)] for width in widths], apply


def cell(size: Size) -> Model:
    def apply(p: Tree, context: Context, x: Array) -> Array:
        state, outputs = (jnp.zeros((x.shape[0], size.hidden)),) * 2, []
        for moment in jnp.unstack(x, axis=1):
            state, output = lstm_step(p, state, dense(p["input"], moment))
            outputs.append(output)
        return jnp.stack(outputs, 1)

    return new_lstm(size.shape[-1], size.hidden), apply


def bert(size: Size) -> Model:
    width, length = size.hidden, size.shape[1]

    def new_layer() -> Tree:
        return {
            **{name: new_dense(width, width) for name in ("query", "key", "value", "mix")},
            **{name: new_norm(width) for name in ("attention_norm", "output_norm")},
            "expand": new_dense(width, 4 * width),
            "contract": new_dense(4 * width, width),
        }

    def layer(p: Tree, context: Context, x: Array, visible: Array) -> Array:
        query, key, value = (
            dense(p[name], x).reshape(-1, length, size.heads, width // size.heads)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", query / query.shape[-1] ** 0.5, key)
        shares = context.dropout(jax.nn.softmax(jnp.where(visible, scores, -6e4)))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", shares, value).reshape(x.shape)
        x = norm(p["attention_norm"], x + context.dropout(dense(p["mix"], mixed)), 1e-12)
        wide = jax.nn.gelu(dense(p["expand"], x), approximate=False)
        return norm(p["output_norm"], x + context.dropout(dense(p["contract"], wide)), 1e-12)

    def apply(p: Tree, context: Context, tokens: Array, types: Array, mask: Array) -> Array:
        x = p["words"][tokens] + p["types"][types] + p["positions"]
        x = context.dropout(norm(p["norm"], x, 1e-12))
        for each in p["layers"]:
            x = layer(each, context, x, mask[:, None, None, :] != 0)
        return dense(p["classifier"], context.dropout(jnp.tanh(dense(p["pooler"], x[:, 0]))))

    return {
        "words": normal(size.words, width),
        "types": normal(2, width),
        "positions": normal(length, width),
        "norm": new_norm(width),
        "layers": [new_layer() for _ in range(size.layers)],
        "pooler": new_dense(width, width),
        "classifier": new_dense(width, CLASSES),
    }, apply


def resnet18(size: Size) -> Model:
    def convolve(x: Array, weight: Array, stride: int) -> Array:
        padding, layouts = [(len(weight) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, weight, (stride,) * 2, padding, None, None, layouts)

    def apply(p: Tree, context: Context, x: Array) -> Array:
        def normalized(name: str, x: Array, stride: int) -> Array:
            each = p["normalized"][name]
            return context.batch_norm(name, each, convolve(x, each["weight"], stride))

        x = convolve(x.transpose(0, 2, 3, 1), p["stem"], 1)
        for unit, (before, after) in enumerate(units):
            stride = after // before
            change = normalized(
                f"second{unit}", jax.nn.relu(normalized(f"first{unit}", x, stride)), 1
            )
            x = jax.nn.relu(
                change + (normalized(f"shortcut{unit}", x, stride) if stride > 1 else x)
            )
        return dense(p["output"], x.mean((1, 2)))

    channels = [width for width in STAGES for _ in range(2)]
    units, layers = list(zip([STAGES[0], *channels], channels)), {}
    for unit, (before, after) in enumerate(units):
        shapes = {"first": (3, 3, before), "second": (3, 3, after)}
        if before != after:
            shapes["shortcut"] = (1, 1, before)
        for name, shape in shapes.items():
            layers[f"{name}{unit}"] = {"weight": normal(*shape, after), **new_norm(after)}
    stem, output = normal(3, 3, 3, STAGES[0]), new_dense(STAGES[-1], CLASSES)
    return {"stem": stem, "normalized": layers, "output": output}, apply


MODELS: dict[str, Callable[[Size], Model]] = {
    "gelu": gelu,
    "dropout_add_norm": lambda size: (new_norm(size.shape[-1]), dropout_add_norm),
    "softmax": lambda size: ({}, softmax),
    "norm": lambda size: (new_norm(size.shape[-1]), lambda p, context, x: norm(p, x)),
    "attention": lambda size: ({}, attention),
    "mlp": mlp,
    "bilstm": bilstm,
    "cell": cell,
    "bert": bert,
    "resnet18": resnet18,
    "small_operators": lambda size: ({}, small_operators),
}


def sgd(state: Tree, gradients: Tree) -> Tree:
    return {
        "weights": jax.tree.map(lambda w, g: w - LEARNING_RATE * g, state["weights"], gradients)
    }


def adam(state: Tree, gradients: Tree) -> Tree:
    count = state["count"] + 1
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["means"], gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state["squares"], gradients)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), state["weights"], means, squares
    )
    return {"weights": weights, "means": means, "squares": squares, "count": count}


def prepare(workload: Workload, size: Size, training: bool) -> Case:
    """Build the model and its inputs, and return the step that is timed."""
    weights, apply = MODELS[workload.model](size)
    count = sum(x.size for x in jax.tree.leaves(weights))
    layers = weights["normalized"] if workload.model == "resnet18" else {}
    statistics = {name: np.outer([0.0, 1.0], np.ones_like(p["bias"])) for name, p in layers.items()}
    state = {"weights": weights, "statistics": statistics, "key": jax.random.key(0)}
    if training and workload.optimizer == "adam":
        means, squares = (jax.tree.map(np.zeros_like, weights) for _ in range(2))
        state |= {"means": means, "squares": squares, "count": np.float32(0)}
    arrays = state, workloads.inputs_of(workload, size), workloads.target_of(workload, size)
    state, inputs, target = jax.tree.map(jnp.array, arrays)

    # Each returns what changed in the state, and its results with the model's output first.
    def infer(state: Tree, inputs: Tree, target: Array) -> Tree:
        context = Context(False, state["key"], state["statistics"])
        return {}, [apply(state["weights"], context, *inputs)]

    def differentiate(state: Tree, inputs: Tree, target: Array) -> Tree:
        def forward(weights: Tree, floats: Tree) -> Tree:
            context = Context(True, state["key"], {})
            return apply(weights, context, *floats, *inputs[len(floats) :]), context.key

        floats = [x for x in inputs if x.dtype == jnp.float32]
        output, backward, key = jax.vjp(forward, state["weights"], floats, has_aux=True)
        return {"key": key}, [output, backward(target)]

    def train(state: Tree, inputs: Tree, labels: Array) -> Tree:
        def loss(weights: Tree) -> Tree:
            context = Context(True, state["key"], state["statistics"])
            scores = apply(weights, context, *inputs)
            picked = jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1)
            return -picked.mean(), (scores, {"key": context.key, "statistics": context.statistics})

        gradients, (scores, changes) = jax.grad(loss, has_aux=True)(state["weights"])
        return changes | (adam if workload.optimizer == "adam" else sgd)(state, gradients), [scores]

    function = infer if not training else train if workload.optimizer else differentiate
    if not workload.eager:
        function = jax.jit(function, donate_argnums=(0,) if function is train else ())

    def step() -> Array:
        changes, results = function(state, inputs, target)
        state.update(changes)
        return jax.block_until_ready(results)[0]

    return Case(step, lambda: count)
