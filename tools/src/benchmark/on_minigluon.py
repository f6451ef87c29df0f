"""The workloads in minigluon, hybridized."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import minigluon as mx
from benchmark import workloads
from benchmark.workloads import (
    CLASSES,
    DROPOUT,
    GROUPS,
    ON_CPU,
    VISCOSITY,
    Case,
    Setup,
    Size,
    Workload,
)
from minigluon import autograd, gluon, nd
from minigluon.gluon import HybridBlock, model_zoo, nn, rnn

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


class UNet(HybridBlock):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.down, self.up = nn.HybridSequential(), nn.HybridSequential()
        for path, stages in zip((self.down, self.up), workloads.unet_stages(size)):
            for _, channels in stages:
                path.add(stage := nn.HybridSequential())
                for _ in range(2):
                    stage.add(nn.Conv2D(channels, 3, padding=1, use_bias=False))
                    stage.add(nn.GroupNorm(GROUPS, per_channel=True), nn.Activation("silu"))
        self.pool, self.output = nn.AvgPool2D(2), nn.Conv2D(size.shape[1], 1, use_bias=False)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        skips: list[Any] = []
        for stage in self.down:
            skips.append(stage(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for stage in self.up:
            x = stage(F.concat(F.UpSampling(x, scale=2, sample_type="nearest"), skips.pop()))
        return self.output(x)


class Pinn(HybridBlock):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.net = nn.HybridSequential()
        self.net.add(*(nn.Dense(size.hidden, "tanh") for _ in range(size.layers)), nn.Dense(1))

    def hybrid_forward(self, F: Any, points: Any) -> Any:
        points = points.detach()
        points.attach_grad()
        with autograd.record():
            u = self.net(points)[:, 0]
            (first,) = autograd.grad(u, points, create_graph=True)
            (second,) = autograd.grad(first[:, 1], points, create_graph=True)
            return first[:, 0] + u * first[:, 1] - VISCOSITY * second[:, 1]


class WithLoss(HybridBlock):
    def __init__(self, model: HybridBlock, squares: bool) -> None:
        super().__init__()
        self.model = model
        self.loss = gluon.loss.L2Loss(2) if squares else gluon.loss.SoftmaxCrossEntropyLoss()

    def hybrid_forward(self, F: Any, target: Any, *inputs: Any) -> Any:
        scores = self.model(*inputs)
        return scores, self.loss(scores, target).mean()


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


def mobilenet(size: Size) -> HybridBlock:
    from minigluon.gluon.model_zoo import vision

    return vision.get_mobilenet(1, classes=CLASSES)


def gpt(size: Size) -> HybridBlock:
    sizes = {"n_embd": size.hidden, "n_layer": size.layers, "n_head": size.heads}
    sizes |= {"vocab_size": size.words, "n_positions": size.shape[1]}
    rates = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0)
    return model_zoo.from_config({"model_type": "gpt2", **sizes, **rates})


def recommender(size: Size) -> HybridBlock:
    net = nn.HybridSequential()
    net.add(nn.Embedding(size.words, size.hidden, sparse_grad=True), mlp(workloads.head_of(size)))
    return net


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
    "gpt": gpt,
    "generator": gpt,
    "mobilenet": mobilenet,
    "unet": UNet,
    "pinn": Pinn,
    "recommender": recommender,
    "product": lambda size: nn.Dense(size.hidden, use_bias=False),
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
        if not workload.optimizer and not workload.forward_only and values.dtype.kind == "f":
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
    model: Any = MODELS[workload.model](size)
    model.cast(setup.dtype)
    model.initialize(mx.init.Normal(0.02), mx.Context(setup.device))
    arrays = [arrays_of(workload, each, setup) for each in workloads.batches_of(workload, size)]
    trained = [p for p in model.collect_params().values() if p.grad_req != "null"]
    if not training:
        model.collect_params().setattr("grad_req", "null")
    net = WithLoss(model, workload.squares) if training and workload.optimizer else model
    net.hybridize(not workload.eager)

    def infer(_: nd.NDArray, *inputs: nd.NDArray) -> Any:
        return net(*inputs)

    def generate(_: nd.NDArray, prompt: nd.NDArray) -> Any:
        return model.generate(prompt, size.shape[1] - prompt.shape[1], stop_tokens=())

    def differentiate(target: nd.NDArray, *inputs: nd.NDArray) -> Any:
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

    function: Callable[..., Any] = differentiate if training else infer
    if workload.model == "generator":
        function = generate
    elif training and workload.optimizer:
        options = {"learning_rate": workloads.LEARNING_RATE}
        trainer = gluon.Trainer(model.collect_params(), workload.optimizer, options)
        function = mx.hybridize(train) if workload.whole_step else train
    step = workloads.in_turn(function, [(target, *inputs) for inputs, target in arrays])
    if workload.model == "decoder":
        step = decoding(model, size, setup)
    return Case(step, lambda: sum(p.data().size for p in trained))
