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
from benchmark.workloads import (
    CLASSES,
    DROPOUT,
    GROUPS,
    LEARNING_RATE,
    STAGES,
    VISCOSITY,
    Case,
    Size,
    Workload,
)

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
            dense(p[name], x).reshape(*x.shape[:2], size.heads, -1)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", query / query.shape[-1] ** 0.5, key)
        shares = context.dropout(jax.nn.softmax(jnp.where(visible, scores, -6e4)))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", shares, value).reshape(x.shape)
        x = norm(p["attention_norm"], x + context.dropout(dense(p["mix"], mixed)), 1e-12)
        wide = jax.nn.gelu(dense(p["expand"], x), approximate=False)
        return norm(p["output_norm"], x + context.dropout(dense(p["contract"], wide)), 1e-12)

    def apply(p: Tree, context: Context, tokens: Array, types: Array, mask: Array) -> Array:
        x = p["words"][tokens] + p["types"][types] + p["positions"][: tokens.shape[1]]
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


def gpt(size: Size) -> Model:
    """With a `cache`, which it updates, the tokens go on from `start`, and the last is scored."""
    width, length = size.hidden, size.shape[1]

    def new_layer() -> Tree:
        return {
            **{name: new_norm(width) for name in ("attention_norm", "output_norm")},
            "project": new_dense(width, 3 * width),
            "mix": new_dense(width, width),
            "expand": new_dense(width, 4 * width),
            "contract": new_dense(4 * width, width),
        }

    def apply(
        p: Tree, context: Context, tokens: Array, cache: Tree = None, start: Any = 0
    ) -> Array:
        positions = start + jnp.arange(tokens.shape[1])
        x, visible = (
            p["words"][tokens] + p["positions"][positions],
            jnp.arange(length) <= positions[:, None],
        )
        for number, layer in enumerate(p["layers"]):
            heads = dense(layer["project"], norm(layer["attention_norm"], x))
            query, *pair = jnp.unstack(
                heads.reshape(*tokens.shape, 3, size.heads, -1).transpose(2, 0, 3, 1, 4)
            )
            if cache:
                pair = cache[number] = [
                    lax.dynamic_update_slice_in_dim(*both, start, 2)
                    for both in zip(cache[number], pair)
                ]
            scores = query / query.shape[-1] ** 0.5 @ pair[0].swapaxes(2, 3)
            mixed = jax.nn.softmax(jnp.where(visible, scores, -6e4)) @ pair[1]
            x = x + dense(layer["mix"], mixed.swapaxes(1, 2).reshape(x.shape))
            wide = jax.nn.gelu(dense(layer["expand"], norm(layer["output_norm"], x)))
            x = x + dense(layer["contract"], wide)
        return jnp.einsum("btw,vw->btv", norm(p["norm"], x[:, -1:] if cache else x), p["words"])

    return {
        "words": normal(size.words, width),
        "positions": normal(length, width),
        "layers": [new_layer() for _ in range(size.layers)],
        "norm": new_norm(width),
    }, apply


def generator(size: Size) -> Model:
    (batch, length), (weights, score) = size.shape, gpt(size)

    def apply(p: Tree, context: Context, prompt: Array) -> Array:
        def step(state: Tree, position: Array) -> Tree:
            token, cache = state
            token = score(p, context, token, cache, position).argmax(-1)
            return (token, cache), token[:, 0]

        empty = jnp.zeros((batch, size.heads, length, size.hidden // size.heads))
        cache = [[empty, empty] for _ in range(size.layers)]
        first = score(p, context, prompt, cache).argmax(-1)
        _, rest = lax.scan(step, (first, cache), jnp.arange(prompt.shape[1], length - 1))
        return jnp.concatenate([prompt, first, rest.T], 1)

    return weights, apply


def convolve(x: Array, weight: Array, stride: int = 1) -> Array:
    """`weight` is (side, side, inputs, outputs), or (3, 3, channels) for a depthwise one."""
    padding = [(len(weight) // 2,) * 2] * 2
    if weight.ndim == 4:
        layouts = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, weight, (stride,) * 2, padding, None, None, layouts)
    # XLA's own grouped convolution is much slower on a CPU than these nine products.
    (_, height, width, _), x = x.shape, jnp.pad(x, [(0, 0), *padding, (0, 0)])
    return sum(
        x[:, i : i + height : stride, j : j + width : stride] * weight[i, j]
        for i, j in np.ndindex(3, 3)
    )


def new_normalized(*shape: int, bias: bool = False) -> Tree:
    layer = {"weight": normal(*shape), **new_norm(shape[-1])}
    return layer | {"shift": np.zeros(shape[-1], np.float32)} if bias else layer


def normalized(p: Tree, context: Context, name: str, x: Array, stride: int = 1) -> Array:
    """Apply a convolution and its BatchNorm."""
    layer = p["normalized"][name]
    x = convolve(x, layer["weight"], stride)
    return context.batch_norm(name, layer, x + layer["shift"] if "shift" in layer else x)


def resnet18(size: Size) -> Model:
    def apply(p: Tree, context: Context, x: Array) -> Array:
        layer = functools.partial(normalized, p, context)
        x = convolve(x.transpose(0, 2, 3, 1), p["stem"])
        for unit, (before, after) in enumerate(units):
            stride = after // before
            change = layer(f"second{unit}", jax.nn.relu(layer(f"first{unit}", x, stride)))
            x = jax.nn.relu(change + (layer(f"shortcut{unit}", x, stride) if stride > 1 else x))
        return dense(p["output"], x.mean((1, 2)))

    channels = [width for width in STAGES for _ in range(2)]
    units, layers = list(zip([STAGES[0], *channels], channels)), {}
    for unit, (before, after) in enumerate(units):
        layers[f"first{unit}"] = new_normalized(3, 3, before, after)
        layers[f"second{unit}"] = new_normalized(3, 3, after, after)
        if before != after:
            layers[f"shortcut{unit}"] = new_normalized(1, 1, before, after)
    stem, output = normal(3, 3, 3, STAGES[0]), new_dense(STAGES[-1], CLASSES)
    return {"stem": stem, "normalized": layers, "output": output}, apply


def resnet50(size: Size) -> Model:
    def apply(p: Tree, context: Context, x: Array) -> Array:
        layer = functools.partial(normalized, p, context)
        x = jax.nn.relu(layer("stem", x.transpose(0, 2, 3, 1), 2))
        padding = (0, 0), (1, 1), (1, 1), (0, 0)
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
        for unit, (before, inner, stride) in enumerate(workloads.BOTTLENECKS):
            change = jax.nn.relu(layer(f"first{unit}", x, stride))
            change = layer(f"third{unit}", jax.nn.relu(layer(f"second{unit}", change)))
            shortcut = x if before == 4 * inner else layer(f"shortcut{unit}", x, stride)
            x = jax.nn.relu(change + shortcut)
        return dense(p["output"], x.mean((1, 2)))

    layers = {"stem": new_normalized(7, 7, 3, STAGES[0])}
    for unit, (before, inner, _) in enumerate(workloads.BOTTLENECKS):
        layers[f"first{unit}"] = new_normalized(1, 1, before, inner, bias=True)
        layers[f"second{unit}"] = new_normalized(3, 3, inner, inner)
        layers[f"third{unit}"] = new_normalized(1, 1, inner, 4 * inner, bias=True)
        if before != 4 * inner:
            layers[f"shortcut{unit}"] = new_normalized(1, 1, before, 4 * inner)
    return {"normalized": layers, "output": new_dense(4 * STAGES[-1], CLASSES)}, apply


def mobilenet(size: Size) -> Model:
    def apply(p: Tree, context: Context, x: Array) -> Array:
        layer = functools.partial(normalized, p, context)
        x = jax.nn.relu(layer("stem", x.transpose(0, 2, 3, 1), 2))
        for unit, (_, _, stride) in enumerate(workloads.SEPARABLE):
            x = jax.nn.relu(layer(f"mix{unit}", jax.nn.relu(layer(f"filter{unit}", x, stride))))
        return dense(p["output"], x.mean((1, 2)))

    layers = {"stem": new_normalized(3, 3, 3, workloads.SEPARABLE[0][0])}
    for unit, (before, after, _) in enumerate(workloads.SEPARABLE):
        layers[f"filter{unit}"] = new_normalized(3, 3, before)
        layers[f"mix{unit}"] = new_normalized(1, 1, before, after)
    return {"normalized": layers, "output": new_dense(after, CLASSES)}, apply


def unet(size: Size) -> Model:
    def stage(layers: Tree, x: Array) -> Array:
        for p in layers:
            x = convolve(x, p["weight"])
            groups = jax.nn.standardize(x.reshape(*x.shape[:3], GROUPS, -1), (1, 2, 4))
            x = jax.nn.silu(groups.reshape(x.shape) * p["scale"] + p["bias"])
        return x

    def apply(p: Tree, context: Context, x: Array) -> Array:
        skips = [stage(p["down"][0], x.transpose(0, 2, 3, 1))]
        for layers in p["down"][1:]:
            batch, height, _, channels = skips[-1].shape
            squares = skips[-1].reshape(batch, height // 2, 2, -1, 2, channels)
            skips.append(stage(layers, squares.mean((2, 4))))
        x = skips.pop()
        for layers in p["up"]:
            x = stage(layers, jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skips.pop()], -1))
        return (x @ p["output"]).transpose(0, 3, 1, 2)

    down, up = (
        [[new_normalized(3, 3, a, b), new_normalized(3, 3, b, b)] for a, b in path]
        for path in workloads.unet_stages(size)
    )
    return {"down": down, "up": up, "output": normal(size.hidden, size.shape[1])}, apply


def pinn(size: Size) -> Model:
    def apply(p: Tree, context: Context, points: Array) -> Array:
        def net(x: Array) -> Array:
            for layer in p[:-1]:
                x = jnp.tanh(dense(layer, x))
            return dense(p[-1], x)[:, 0]

        def slopes(points: Array) -> Tree:
            u, backward = jax.vjp(net, points)
            (first,) = backward(jnp.ones_like(u))
            return first[:, 1].sum(), (u, first)

        second, (u, first) = jax.grad(slopes, has_aux=True)(points)
        return first[:, 0] + u * first[:, 1] - VISCOSITY * second[:, 1]

    widths = 2, *[size.hidden] * size.layers, 1
    return list(map(new_dense, widths, widths[1:])), apply


def recommender(size: Size) -> Model:
    """In training, the "table" holds just the rows that were read, and there are no indices."""
    head, classify = mlp(workloads.head_of(size))

    def apply(p: Tree, context: Context, indices: Array | None = None) -> Array:
        rows = p["table"] if indices is None else p["table"][indices]
        return classify(p["head"], context, rows.reshape(len(rows), -1))

    return {"table": normal(size.words, size.hidden), "head": head}, apply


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
    "gpt": gpt,
    "generator": generator,
    "resnet50": resnet50,
    "mobilenet": mobilenet,
    "unet": unet,
    "pinn": pinn,
    "recommender": recommender,
    "product": lambda size: (normal(size.shape[-1], size.hidden), lambda p, context, x: x @ p),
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
    layers = weights.get("normalized", {}) if isinstance(weights, dict) else {}
    statistics = {name: np.outer([0.0, 1.0], np.ones_like(p["bias"])) for name, p in layers.items()}
    state = {"weights": weights, "statistics": statistics, "key": jax.random.key(0)}
    if training and workload.optimizer == "adam":
        means, squares = (jax.tree.map(np.zeros_like, weights) for _ in range(2))
        state |= {"means": means, "squares": squares, "count": np.float32(0)}
    batches = [
        (workloads.inputs_of(workload, each), workloads.target_of(workload, each))
        for each in workloads.batches_of(workload, size)
    ]
    state, batches = jax.tree.map(jnp.array, (state, batches))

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

    def train(state: Tree, inputs: Tree, target: Array) -> Tree:
        def loss(weights: Tree) -> Tree:
            context = Context(True, state["key"], state["statistics"])
            scores = apply(weights, context, *inputs)
            if workload.squares:
                losses = jnp.square(scores - target)
            else:
                losses = -jnp.take_along_axis(jax.nn.log_softmax(scores), target[..., None], -1)
            return losses.mean(), (scores, {"key": context.key, "statistics": context.statistics})

        gradients, (scores, changes) = jax.grad(loss, has_aux=True)(state["weights"])
        return changes | (adam if workload.optimizer == "adam" else sgd)(state, gradients), [scores]

    def train_rows(state: Tree, inputs: Tree, target: Array) -> Tree:
        """JAX has no sparse gradients, so train a copy of the rows and add what changed in them."""
        (indices,), table = inputs, state["weights"]["table"]
        rows = table[indices]
        changes, results = train(
            state | {"weights": state["weights"] | {"table": rows}}, [], target
        )
        changes["weights"]["table"] = table.at[indices].add(changes["weights"]["table"] - rows)
        return changes, results

    function, donated = differentiate if training else infer, []
    if training and workload.optimizer:
        function, donated = train_rows if workload.model == "recommender" else train, [0]
    if not workload.eager:
        function = jax.jit(function, donate_argnums=donated)

    def step(inputs: Tree, target: Array) -> Array:
        changes, results = function(state, inputs, target)
        state.update(changes)
        return jax.block_until_ready(results)[0]

    return Case(workloads.in_turn(step, batches), lambda: count)
