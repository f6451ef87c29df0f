"""The workloads in minigluon, hybridized."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import minigluon as mx
from benchmarks import workloads
from benchmarks.workloads import CLASSES, DROPOUT, Case, Size, Workload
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


class WithLoss(HybridBlock):
    def __init__(self, model: HybridBlock) -> None:
        super().__init__()
        self.model, self.loss = model, gluon.loss.SoftmaxCrossEntropyLoss()

    def hybrid_forward(self, F: Any, labels: Any, *inputs: Any) -> Any:
        scores = self.model(*inputs)
        return scores, self.loss(scores, labels).mean()


def softmax(F: Any, scores: Any, mask: Any) -> Any:
    return F.softmax(scores * 0.125 + (mask.astype("float32") - 1) * 1e4)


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


MODELS: dict[str, Callable[[Size], HybridBlock]] = {
    "gelu": Gelu,
    "dropout_add_norm": DropoutAddNorm,
    "softmax": lambda size: nn.HybridLambda(softmax),
    "norm": lambda size: nn.LayerNorm(in_channels=size.shape[-1]),
    "mlp": mlp,
    "bilstm": lambda size: rnn.LSTM(size.hidden, size.layers, "NTC", bidirectional=True),
    "cell": Cell,
    "bert": Bert,
    "resnet18": resnet18,
    "small_operators": lambda size: nn.HybridLambda(small_operators),
}


def arrays_of(workload: Workload, size: Size) -> tuple[list[nd.NDArray], nd.NDArray]:
    """Return the inputs, with gradients attached where a step computes them, and the target."""
    arrays = [*workloads.inputs_of(workload, size), workloads.target_of(workload, size)]
    *inputs, target = (nd.array(x, dtype=x.dtype) for x in arrays)
    for x, values in zip(inputs, arrays):
        if not workload.optimizer and values.dtype.kind == "f":
            x.attach_grad()
    return inputs, target


def prepare(workload: Workload, size: Size, training: bool) -> Case:
    """Build the model and its inputs, and return the step that is timed."""
    model = MODELS[workload.model](size)
    model.initialize(mx.init.Normal(0.02))
    inputs, target = arrays_of(workload, size)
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

    def train() -> Any:
        with autograd.record():
            scores, loss = net(target, *inputs)
        loss.backward()
        trainer.step(1)
        return scores

    step = differentiate if training else infer
    if training and workload.optimizer:
        options = {"learning_rate": workloads.LEARNING_RATE}
        trainer, step = gluon.Trainer(model.collect_params(), workload.optimizer, options), train
    return Case(step, lambda: sum(p.data().size for p in trained))
