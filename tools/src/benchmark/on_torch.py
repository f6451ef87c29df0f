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
from benchmark.workloads import (
    CLASSES,
    DROPOUT,
    GROUPS,
    ON_CPU,
    STAGES,
    VISCOSITY,
    Case,
    Setup,
    Size,
    Workload,
)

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
        x = self.words(tokens) + self.types(types) + self.positions[: tokens.shape[1]]
        x = self.dropout(self.norm(x))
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


class GptLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        expand, contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), expand, nn.GELU("tanh"), contract)

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        heads = self.project(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = heads.unbind()
        if cache is not None:
            end = start + x.shape[1]
            cache[..., start:end, :] = heads[1:]
            key, value = cache[..., :end, :].unbind()
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=x.shape[1] > 1)
        x = x + self.mix(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Gpt(nn.Module):
    """GPT-2. With a `cache`, the tokens are a prompt or a single one, and the last is scored."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.words = nn.Embedding(size.words, size.hidden)
        self.positions = nn.Parameter(torch.randn(size.shape[1], size.hidden) * 0.02)
        self.layers = nn.ModuleList(GptLayer(size.hidden, size.heads) for _ in range(size.layers))
        self.norm = nn.LayerNorm(size.hidden)
        nn.init.normal_(self.words.weight, std=0.02)  # Large scores would make denormals.

    def forward(self, tokens: Tensor, cache: list[Tensor] | None = None, start: int = 0) -> Tensor:
        x = self.words(tokens) + self.positions[start : start + tokens.shape[1]]
        for number, layer in enumerate(self.layers):
            x = layer(x, cache[number] if cache else None, start)
        return functional.linear(self.norm(x[:, -1:] if cache else x), self.words.weight)


class UNet(nn.Module):
    def __init__(self, size: Size) -> None:
        def stage(before: int, after: int) -> nn.Module:
            layers = []
            for channels in (before, after):
                layers.append(nn.Conv2d(channels, after, 3, padding=1, bias=False))
                layers += nn.GroupNorm(GROUPS, after), nn.SiLU()
            return nn.Sequential(*layers)

        super().__init__()
        paths = workloads.unet_stages(size)
        self.down, self.up = (nn.ModuleList(stage(*x) for x in path) for path in paths)
        self.output = nn.Conv2d(size.hidden, size.shape[1], 1, bias=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for stage in self.down:
            skips.append(stage(functional.avg_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for stage in self.up:
            x = stage(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.output(x)


class Pinn(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        widths = [2, *[size.hidden] * (size.layers - 1)]
        hidden = [nn.Sequential(nn.Linear(width, size.hidden), nn.Tanh()) for width in widths]
        self.net = nn.Sequential(*hidden, nn.Linear(size.hidden, 1))

    def forward(self, points: Tensor) -> Tensor:
        def slopes(points: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            u, backward = torch.func.vjp(self.net, points)
            (first,) = backward(torch.ones_like(u))
            return first[:, 1].sum(), (u, first)

        if torch.compiler.is_compiling():  # It refuses `create_graph`.
            second, (u, first) = torch.func.grad(slopes, has_aux=True)(points)
        else:
            with torch.inference_mode(False):
                u = self.net(points := points.detach().requires_grad_())
                (first,) = torch.autograd.grad(u.sum(), points, create_graph=True)
                (second,) = torch.autograd.grad(first[:, 1].sum(), points, create_graph=True)
        return first[:, 0] + u[:, 0] * first[:, 1] - VISCOSITY * second[:, 1]


def normalized(before: int, after: int, side: int, stride: int, **options: Any) -> nn.Module:
    convolution = nn.Conv2d(before, after, side, stride, side // 2, **{"bias": False, **options})
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def classifier(layers: list[nn.Module], channels: int) -> nn.Module:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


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
    return classifier(layers, STAGES[-1])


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
    stem = normalized(3, STAGES[0], 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    return classifier([*stem, *(Bottleneck(*x) for x in workloads.BOTTLENECKS)], 4 * STAGES[-1])


def mobilenet(size: Size) -> nn.Module:
    layers = [normalized(3, workloads.SEPARABLE[0][0], 3, 2), nn.ReLU(True)]
    for before, after, stride in workloads.SEPARABLE:
        layers += normalized(before, before, 3, stride, groups=before), nn.ReLU(True)
        layers += normalized(before, after, 1, 1), nn.ReLU(True)
    return classifier(layers, after)


def mlp(size: Size) -> nn.Module:
    wide, narrow = size.hidden, size.hidden // 2
    hidden = nn.Linear(size.shape[-1], wide), nn.ReLU(), nn.Linear(wide, narrow), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(narrow, CLASSES))


def recommender(size: Size) -> nn.Module:
    table = nn.Embedding(size.words, size.hidden, sparse=True)
    return nn.Sequential(table, nn.Flatten(), mlp(workloads.head_of(size)))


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
    "gpt": Gpt,
    "generator": Gpt,
    "mobilenet": mobilenet,
    "unet": UNet,
    "pinn": Pinn,
    "recommender": recommender,
    "product": lambda size: nn.Linear(size.shape[-1], size.hidden, bias=False),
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
        elif isinstance(layer, nn.Conv2d) and setup.precision == "float32":
            layer.to(memory_format=torch.contiguous_format)  # Only tensor cores gain otherwise.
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
    batches = []
    for each in workloads.batches_of(workload, size):
        arrays = workloads.target_of(workload, each), *workloads.inputs_of(workload, each)
        target, *inputs = (tensor_of(x, setup) for x in arrays)
        batches.append([target if target.is_floating_point() else target.long(), *inputs])

    def with_loss(target: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        scores = model(*inputs)
        if workload.squares:
            return scores.detach(), functional.mse_loss(scores, target)
        return scores.detach(), functional.cross_entropy(scores.flatten(0, -2), target.flatten())

    def infer(_: Tensor, *inputs: Tensor) -> Any:
        with torch.inference_mode():
            return net(*inputs)

    def generate(_: Tensor, prompt: Tensor) -> Any:
        (batch, length), texts, start = size.shape, [prompt.long()], 0
        shape = 2, batch, size.heads, length, size.hidden // size.heads
        with torch.inference_mode():
            cache = [torch.empty(shape) for _ in range(size.layers)]
            for end in range(prompt.shape[1], length):
                texts.append(net(texts[-1], cache, start).argmax(-1))
                start = end
            return torch.cat(texts, 1)

    def differentiate(target: Tensor, *inputs: Tensor) -> Any:
        output = net(*inputs)
        torch.autograd.grad(output, leaves, target)
        return output

    def train(*batch: Tensor) -> Any:
        optimizer.zero_grad()
        scores, loss = net(*batch)
        loss.backward()
        optimizer.step()
        return scores

    net = model
    function: Callable[..., Any] = generate if workload.model == "generator" else infer
    if training and workload.optimizer:
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[workload.optimizer]
        is_dense = workload.model != "recommender"  # The fused ones refuse sparse gradients.
        optimizer = kind(model.parameters(), workloads.LEARNING_RATE, fused=is_dense)
        net, function = with_loss, train
    elif training:
        leaves = [
            *model.parameters(),
            *(x.requires_grad_() for x in inputs if x.is_floating_point()),
        ]
        function = differentiate
    if mode:
        # Freezing makes the weights constants, which are then folded and packed.
        settings = {"options": {"freezing": True}} if workload.forward_only else {"mode": mode}
        net = torch.compile(net, **settings)
    step = workloads.in_turn(function, batches)
    return Case(step, lambda: sum(p.numel() for p in model.parameters()))
