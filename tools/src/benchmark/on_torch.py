"""The workloads in PyTorch, eager or under torch.compile.

They use its fast paths: fused optimizers, its attention operator and channels-last images.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark import workloads
from benchmark.workloads import CLASSES, DROPOUT, ON_CPU, STAGES, Case, Setup, Size, Workload

VERSION = torch.__version__


class Gelu(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(size.shape[-1]))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.bias
        return 0.5 * x * (1 + torch.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


class DropoutAddNorm(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.dropout, self.norm = nn.Dropout(DROPOUT), nn.LayerNorm(size.shape[-1])

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.norm(self.dropout(x) + skip)


class Softmax(nn.Module):
    def forward(self, scores: Tensor, mask: Tensor) -> Tensor:
        return torch.softmax(scores * 0.125 + (mask.to(scores.dtype) - 1) * 1e4, -1)


class Attention(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


class SmallOperators(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        for _ in range(workloads.EAGER_REPEATS):
            x = torch.tanh(x * y + y) - x
        return x


class BiLstm(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.shape[-1]
        self.lstm = nn.LSTM(width, size.hidden, size.layers, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]


class Cell(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(size.shape[-1], size.hidden)

    def forward(self, x: Tensor) -> Tensor:
        state, outputs = None, []
        for moment in x.unbind(1):
            state = self.cell(moment, state)
            outputs.append(state[0])
        return torch.stack(outputs, 1)


class BertLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(DROPOUT)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.attention_norm, self.output_norm = (nn.LayerNorm(width, 1e-12) for _ in range(2))

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        query, key, value = (
            layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        rate = DROPOUT if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(query, key, value, visible, rate)
        x = self.attention_norm(x + self.dropout(self.mix(mixed.transpose(1, 2).flatten(2))))
        return self.output_norm(x + self.dropout(self.contract(functional.gelu(self.expand(x)))))


class Bert(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.hidden
        self.words, self.types = nn.Embedding(size.words, width), nn.Embedding(2, width)
        self.positions = nn.Parameter(torch.randn(size.shape[1], width))
        self.norm, self.dropout = nn.LayerNorm(width, 1e-12), nn.Dropout(DROPOUT)
        self.layers = nn.ModuleList(BertLayer(width, size.heads) for _ in range(size.layers))
        self.pooler, self.classifier = nn.Linear(width, width), nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor, types: Tensor, mask: Tensor) -> Tensor:
        x = self.dropout(self.norm(self.words(tokens) + self.types(types) + self.positions))
        visible = mask[:, None, None, :] != 0
        for layer in self.layers:
            x = layer(x, visible)
        return self.classifier(self.dropout(torch.tanh(self.pooler(x[:, 0]))))


class DecoderLayer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        (batch, length), width, self.heads = size.shape, size.hidden, size.heads
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(batch, size.heads, length, width // size.heads))

    def forward(self, x: Tensor, position: Tensor, visible: Tensor) -> Tensor:
        projected = self.project(self.attention_norm(x)).unflatten(1, (3 * self.heads, 1, -1))
        query, key, value = projected.chunk(3, 1)
        self.keys.index_copy_(2, position, key)
        self.values.index_copy_(2, position, value)
        mixed = functional.scaled_dot_product_attention(query, self.keys, self.values, visible)
        x = x + self.mix(mixed.flatten(1))
        return x + self.contract(functional.gelu(self.expand(self.output_norm(x))))


class Decoder(nn.Module):
    """GPT-2, for one token. It keeps its token, its position and its cache, and writes to them."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        (batch, self.length), width = size.shape, size.hidden
        self.words, self.norm = nn.Embedding(size.words, width), nn.LayerNorm(width)
        self.positions = nn.Embedding(self.length, width)
        self.layers = nn.ModuleList(DecoderLayer(size) for _ in range(size.layers))
        self.register_buffer("token", torch.zeros(batch, dtype=torch.long))
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))

    def forward(self) -> Tensor:
        x = self.words(self.token) + self.positions(self.position)
        visible = torch.arange(self.length, device=x.device)[None] <= self.position
        for layer in self.layers:
            x = layer(x, self.position, visible)
        scores = functional.linear(self.norm(x), self.words.weight)
        self.token.copy_(scores.argmax(1))
        self.position.copy_((self.position + 1) % self.length)
        return scores


def normalized(before: int, after: int, side: int, stride: int, bias: bool = False) -> nn.Module:
    convolution = nn.Conv2d(before, after, side, stride, side // 2, bias=bias)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class ResidualUnit(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.first, self.second = (
            normalized(before, after, 3, stride),
            normalized(after, after, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else normalized(before, after, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def resnet18(size: Size) -> nn.Module:
    layers = [nn.Conv2d(3, STAGES[0], 3, padding=1, bias=False)]
    for before, after in zip((STAGES[0], *STAGES), STAGES):
        layers += ResidualUnit(before, after), ResidualUnit(after, after)
    layers += nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(STAGES[-1], CLASSES)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


class Bottleneck(nn.Module):
    """As in Gluon's zoo, the first convolution has the stride, and the outer two have a bias."""

    def __init__(self, before: int, inner: int, stride: int) -> None:
        super().__init__()
        after = 4 * inner
        self.body = nn.Sequential(
            *(normalized(before, inner, 1, stride, bias=True), nn.ReLU(True)),
            *(normalized(inner, inner, 3, 1), nn.ReLU(True)),
            normalized(inner, after, 1, 1, bias=True),
        )
        self.shortcut = nn.Identity() if before == after else normalized(before, after, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu_()


def resnet50(size: Size) -> nn.Module:
    channels = STAGES[0]
    layers = [normalized(3, channels, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    for inner, units, stride in zip(STAGES, (3, 4, 6, 3), (1, 2, 2, 2)):
        for unit in range(units):
            layers.append(Bottleneck(channels, inner, 1 if unit else stride))
            channels = 4 * inner
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    )


def mlp(size: Size) -> nn.Module:
    wide, narrow = size.hidden, size.hidden // 2
    hidden = nn.Linear(size.shape[-1], wide), nn.ReLU(), nn.Linear(wide, narrow), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(narrow, CLASSES))


MODELS: dict[str, Callable[[Size], nn.Module]] = {
    "gelu": Gelu,
    "dropout_add_norm": DropoutAddNorm,
    "softmax": lambda size: Softmax(),
    "norm": lambda size: nn.LayerNorm(size.shape[-1]),
    "attention": lambda size: Attention(),
    "mlp": mlp,
    "bilstm": BiLstm,
    "cell": Cell,
    "bert": Bert,
    "resnet18": resnet18,
    "resnet50": resnet50,
    "decoder": Decoder,
    "small_operators": lambda size: SmallOperators(),
}


def wait() -> None:
    torch.cuda.synchronize()


def release_memory() -> None:
    torch.cuda.empty_cache()


def placed(model: nn.Module, setup: Setup) -> nn.Module:
    """Return `model` on the device and in the precision of `setup`."""
    if setup.device == "cpu":
        return model
    torch.backends.cuda.matmul.allow_tf32 = setup.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = setup.precision == "tf32"
    model.to("cuda", getattr(torch, setup.dtype))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.float()
        elif isinstance(layer, nn.Conv2d) and setup.precision != "float32":
            layer.to(memory_format=torch.channels_last)  # Which only tensor cores gain from.
    return model


def tensor_of(values: Any, setup: Setup) -> Tensor:
    x = torch.from_numpy(values).to("cpu" if setup.device == "cpu" else "cuda")
    return x.to(getattr(torch, setup.dtype)) if x.is_floating_point() else x


def prepare(
    workload: Workload, size: Size, training: bool, setup: Setup = ON_CPU, mode: str | None = None
) -> Case:
    """Build the model and its inputs, and return the timed step. `mode` is torch.compile's."""
    training = training and workload.model != "decoder"
    model = placed(MODELS[workload.model](size).train(training), setup)
    inputs = [tensor_of(x, setup) for x in workloads.inputs_of(workload, size)]
    target = tensor_of(workloads.target_of(workload, size), setup)

    def with_loss(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        scores = model(*inputs)
        return scores.detach(), functional.cross_entropy(scores, target)

    def infer() -> Any:
        with torch.inference_mode():
            return net(*inputs)

    def differentiate() -> Any:
        output = net(*inputs)
        torch.autograd.grad(output, leaves, target)
        return output

    def train() -> Any:
        optimizer.zero_grad()
        scores, loss = net(*inputs)
        loss.backward()
        optimizer.step()
        return scores

    net, step = model, infer
    if training and workload.optimizer:
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[workload.optimizer]
        optimizer = kind(model.parameters(), workloads.LEARNING_RATE, fused=True)
        net, step, target = with_loss, train, target.long()
    elif training:
        leaves = [
            *model.parameters(),
            *(x.requires_grad_() for x in inputs if x.is_floating_point()),
        ]
        step = differentiate
    if mode:
        net = torch.compile(net, mode=mode)
    return Case(step, lambda: sum(p.numel() for p in model.parameters()))
