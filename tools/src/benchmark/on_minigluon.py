"""The workloads in minigluon, hybridized."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import minigluon as mx
from benchmark import workloads
from benchmark.workloads import CLASSES, DROPOUT, ON_CPU, Case, Setup, Size, Workload
from minigluon import autograd, gluon, nd
from minigluon.gluon import HybridBlock, nn, rnn

VERSION = mx.__version__


class Gelu(HybridBlock):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.bias = self.params.get("bias", shape=size.shape[-1:], init="zeros")

    def hybrid_forward(self, F: Any, x: Any, bias: Any) -> Any:
        x = x + bias
        return 0.5 * x * (1 + F.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


class DropoutAddNorm(HybridBlock):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.dropout, self.norm = nn.Dropout(DROPOUT), nn.LayerNorm(in_channels=size.shape[-1])

    def hybrid_forward(self, F: Any, x: Any, skip: Any) -> Any:
        return self.norm(self.dropout(x) + skip)


class Cell(HybridBlock):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.cell = rnn.LSTMCell(size.hidden, input_size=size.shape[-1])

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.cell.unroll(x.shape[1], x, merge_outputs=True)[0]


class Bert(HybridBlock):
    def __init__(self, size: Size) -> None:
        from minigluon.gluon.model_zoo import bert

        super().__init__()
        config = bert.BERTConfig(
            size.words, size.hidden, size.layers, size.heads, 4 * size.hidden, size.shape[1]
        )
        self.model = bert.BERTClassifier(bert.BERTModel(config), CLASSES, DROPOUT)

    def hybrid_forward(self, F: Any, tokens: Any, types: Any, mask: Any) -> Any:
        return self.model(tokens, types, None, mask)


class DecoderLayer(HybridBlock):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width, self.heads = size.hidden, size.heads
        self.attention_norm, self.output_norm = nn.LayerNorm(), nn.LayerNorm()
        self.project, self.mix = nn.Dense(3 * width), nn.Dense(width)
        self.expand, self.contract, self.gelu = nn.Dense(4 * width), nn.Dense(width), nn.GELU()

    def hybrid_forward(self, F: Any, x: Any, keys: Any, values: Any, age: Any) -> Any:
        """`age` is 0 at this token's place in the cache, and negative after it."""
        projected = self.project(self.attention_norm(x)).reshape((0, 3 * self.heads, 1, -1))
        query, key, value = F.split(projected, 3)
        here = F.broadcast_like((age == 0).reshape((1, 1, -1, 1)), keys)
        keys = F.where(here, F.broadcast_like(key, keys), keys)
        values = F.where(here, F.broadcast_like(value, values), values)
        scores = F.batch_dot(F.contrib.div_sqrt_dim(query), keys, transpose_b=True)
        visible = F.broadcast_like((age >= 0).reshape((1, 1, 1, -1)), scores)
        weights = F.softmax(F.where(visible, scores, F.ones_like(scores) * -1e4))
        x = x + self.mix(F.batch_dot(weights, values))
        return x + self.contract(self.gelu(self.expand(self.output_norm(x)))), keys, values


class Decoder(HybridBlock):
    """GPT-2, for one token. It returns the scores, and then the arguments of the next call."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.length, self.norm, self.layers = size.shape[1], nn.LayerNorm(), nn.HybridSequential()
        self.words = self.params.get("words_weight", shape=(size.words, size.hidden))
        self.positions = nn.Embedding(self.length, size.hidden)
        self.layers.add(*(DecoderLayer(size) for _ in range(size.layers)))

    def hybrid_forward(self, F: Any, token: Any, position: Any, cache: Any, words: Any) -> Any:
        x = F.take(words, token) + self.positions(position)
        age, updated = position - F.arange(self.length, dtype="int32"), []
        for layer, (keys, values) in zip(self.layers, cache):
            x, keys, values = layer(x, keys, values, age)
            updated.append((keys, values))
        scores = F.dot(self.norm(x), words, transpose_b=True)
        return scores, scores.argmax(1).astype("int32"), (position + 1) % self.length, updated


class WithLoss(HybridBlock):
    def __init__(self, model: HybridBlock) -> None:
        super().__init__()
        self.model, self.loss = model, gluon.loss.SoftmaxCrossEntropyLoss()

    def hybrid_forward(self, F: Any, labels: Any, *inputs: Any) -> Any:
        scores = self.model(*inputs)
        return scores, self.loss(scores, labels).mean()


def softmax(F: Any, scores: Any, mask: Any) -> Any:
    return F.softmax(scores * 0.125 + (mask.astype(scores.dtype) - 1) * 1e4)


def attention(F: Any, query: Any, key: Any, value: Any) -> Any:
    return F.attention(query, key, value, causal=True)


def small_operators(F: Any, x: Any, y: Any) -> Any:
    for _ in range(workloads.EAGER_REPEATS):
        x = F.tanh(x * y + y) - x
    return x


def mlp(size: Size) -> HybridBlock:
    net = nn.HybridSequential()
    net.add(nn.Dense(size.hidden, "relu"), nn.Dense(size.hidden // 2, "relu"), nn.Dense(CLASSES))
    return net


def resnet18(size: Size) -> HybridBlock:
    from minigluon.gluon.model_zoo import vision

    return vision.get_resnet(1, 18, classes=CLASSES, thumbnail=True)


def resnet50(size: Size) -> HybridBlock:
    from minigluon.gluon.model_zoo import vision

    return vision.get_resnet(1, 50, classes=CLASSES)


MODELS: dict[str, Callable[[Size], HybridBlock]] = {
    "gelu": Gelu,
    "dropout_add_norm": DropoutAddNorm,
    "softmax": lambda size: nn.HybridLambda(softmax),
    "norm": lambda size: nn.LayerNorm(in_channels=size.shape[-1]),
    "attention": lambda size: nn.HybridLambda(attention),
    "mlp": mlp,
    "bilstm": lambda size: rnn.LSTM(size.hidden, size.layers, "NTC", bidirectional=True),
    "cell": Cell,
    "bert": Bert,
    "resnet18": resnet18,
    "resnet50": resnet50,
    "decoder": Decoder,
    "small_operators": lambda size: nn.HybridLambda(small_operators),
}


def arrays_of(
    workload: Workload, size: Size, setup: Setup = ON_CPU
) -> tuple[list[nd.NDArray], nd.NDArray]:
    """Return the inputs, with gradients attached where a step computes them, and the target."""
    arrays = [*workloads.inputs_of(workload, size), workloads.target_of(workload, size)]
    ctx = mx.Context(setup.device)
    *inputs, target = (
        nd.array(x, ctx, setup.dtype if x.dtype.kind == "f" else x.dtype) for x in arrays
    )
    for x, values in zip(inputs, arrays):
        if not workload.optimizer and values.dtype.kind == "f":
            x.attach_grad()
    return inputs, target


def decoding(model: HybridBlock, size: Size, setup: Setup) -> Callable[[], Any]:
    (batch, length), ctx = size.shape, mx.Context(setup.device)
    shape = (batch, size.heads, length, size.hidden // size.heads)
    cache = [tuple(nd.zeros(shape, ctx, setup.dtype) for _ in "kv") for _ in range(size.layers)]
    state = [nd.zeros(batch, ctx, "int32"), nd.zeros(1, ctx, "int32"), cache]

    def decode() -> Any:
        scores, *state[:] = model(*state)
        return scores

    return decode


def wait() -> None:
    nd.waitall()


def release_memory() -> None:
    mx.gpu().empty_cache()


def prepare(workload: Workload, size: Size, training: bool, setup: Setup = ON_CPU) -> Case:
    """Build the model and its inputs, and return the step that is timed."""
    model = MODELS[workload.model](size)
    model.cast(setup.dtype)
    model.initialize(mx.init.Normal(0.02), mx.Context(setup.device))
    inputs, target = arrays_of(workload, size, setup)
    trained = [p for p in model.collect_params().values() if p.grad_req != "null"]
    if not training:
        model.collect_params().setattr("grad_req", "null")
    net = WithLoss(model) if training and workload.optimizer else model
    net.hybridize(not workload.eager)

    def infer() -> Any:
        return net(*inputs)

    def differentiate() -> Any:
        with autograd.record():
            output = net(*inputs)
        output.backward(target)
        return output

    def train(target: nd.NDArray, *inputs: nd.NDArray) -> Any:
        with autograd.record():
            scores, loss = net(target, *inputs)
        loss.backward()
        trainer.step(1)
        return scores

    step = differentiate if training else infer
    if workload.model == "decoder":
        step = decoding(model, size, setup)
    elif training and workload.optimizer:
        options = {"learning_rate": workloads.LEARNING_RATE}
        trainer = gluon.Trainer(model.collect_params(), workload.optimizer, options)
        learn: Callable[..., Any] = mx.hybridize(train) if workload.whole_step else train
        step = functools.partial(learn, target, *inputs)
    return Case(step, lambda: sum(p.data().size for p in trained))
