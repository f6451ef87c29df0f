"""The workloads in PyTorch, eager or under torch.compile.

They use its fast paths: fused optimizers, its attention operator and channels-last images.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import workloads
from benchmarks.workloads import CLASSES, DROPOUT, STAGES, Case, Size, Workload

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
        return torch.softmax(scores * 0.125 + (mask.float() - 1) * 1e4, -1)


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


class ResidualUnit(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()

        def normalized(channels: int, side: int, stride: int) -> nn.Module:
            convolution = nn.Conv2d(channels, after, side, stride, side // 2, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(after))

        stride = after // before
        self.first, self.second = normalized(before, 3, stride), normalized(after, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else normalized(before, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def resnet18(size: Size) -> nn.Module:
    layers = [nn.Conv2d(3, STAGES[0], 3, padding=1, bias=False)]
    for before, after in zip((STAGES[0], *STAGES), STAGES):
        layers += ResidualUnit(before, after), ResidualUnit(after, after)
    layers += nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(STAGES[-1], CLASSES)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def mlp(size: Size) -> nn.Module:
    wide, narrow = size.hidden, size.hidden // 2
    hidden = nn.Linear(size.shape[-1], wide), nn.ReLU(), nn.Linear(wide, narrow), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(narrow, CLASSES))


MODELS: dict[str, Callable[[Size], nn.Module]] = {
    "gelu": Gelu,
    "dropout_add_norm": DropoutAddNorm,
    "softmax": lambda size: Softmax(),
    "norm": lambda size: nn.LayerNorm(size.shape[-1]),
    "mlp": mlp,
    "bilstm": BiLstm,
    "cell": Cell,
    "bert": Bert,
    "resnet18": resnet18,
    "small_operators": lambda size: SmallOperators(),
}


def prepare(workload: Workload, size: Size, training: bool, compiled: bool = False) -> Case:
    """Build the model and its inputs, and return the step that is timed."""
    model = MODELS[workload.model](size).train(training)
    inputs = [torch.from_numpy(x) for x in workloads.inputs_of(workload, size)]
    target = torch.from_numpy(workloads.target_of(workload, size))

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
    if compiled:
        net = torch.compile(net)
    return Case(step, lambda: sum(p.numel() for p in model.parameters()))
