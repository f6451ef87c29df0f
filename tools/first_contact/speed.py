"""Launch overhead, bandwidth, a product and a training step, beside PyTorch."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import minigluon as mx
from first_contact import SIMULATED, Skip, need
from minigluon.gluon import nn

nd: Any = mx.nd
GPU = mx.gpu(0)
LENGTH, SIDE, BATCH = (2**10, 16, 2) if SIMULATED else (2**26, 4096, 256)
Work = Callable[[], Any]


def network() -> Any:
    net = nn.HybridSequential()
    net.add(nn.Conv2D(16, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    net.add(nn.Dense(128), nn.LayerNorm(), nn.Dropout(0.1), nn.Dense(10))
    net.initialize(ctx=GPU)
    net.hybridize()
    return net


def training_step(net: Any, batch: int) -> Work:
    x, y = nd.random.normal(shape=(batch, 3, 16, 16), ctx=GPU), nd.zeros(batch, GPU)
    loss, trainer = (
        mx.gluon.loss.SoftmaxCrossEntropyLoss(),
        mx.gluon.Trainer(net.collect_params(), "adam"),
    )
    loss.hybridize()

    def step() -> Any:
        with mx.autograd.record():
            losses = loss(net(x), y)
        losses.backward()
        trainer.step(batch)
        return losses

    return step


def _arithmetic(ones: Callable[..., Any], product: Callable[..., Any]) -> list[Work]:
    tiny, long, square = ones((1,)), ones((LENGTH,)), ones((SIDE, SIDE))
    return [lambda: tiny + tiny, lambda: long + long, lambda: product(square, square)]


def _on_torch() -> list[Work]:
    torch = need("torch")
    if not (SIMULATED or torch.cuda.is_available()):
        raise Skip("this PyTorch cannot use CUDA")
    torch.set_default_device("cpu" if SIMULATED else "cuda")
    torch.backends.cudnn.allow_tf32 = False
    layers = torch.nn
    net = layers.Sequential(
        *(layers.Conv2d(3, 16, 3, padding=1), layers.BatchNorm2d(16), layers.ReLU()),
        *(layers.MaxPool2d(2), layers.Flatten(), layers.Linear(1024, 128), layers.LayerNorm(128)),
        *(layers.Dropout(0.1), layers.Linear(128, 10)),
    )
    x, y = torch.randn(BATCH, 3, 16, 16), torch.zeros(BATCH, dtype=torch.long)
    optimizer = torch.optim.Adam(net.parameters())

    def step() -> None:
        optimizer.zero_grad()
        layers.functional.cross_entropy(net(x), y).backward()
        optimizer.step()

    return [*_arithmetic(torch.ones, torch.matmul), step]


def _microseconds(work: Work) -> float:
    """Return the median time of a call, in rounds that end when the device is idle."""
    rounds, calls, device = [], 1 if SIMULATED else 30, need("cupy").cuda.Device(0)
    for _ in range(6):
        began = time.perf_counter()
        for _ in range(calls):
            work()
        device.synchronize()
        rounds.append((time.perf_counter() - began) / calls * 1e6)
    return sorted(rounds[1:])[2]  # The first round warms up.


def benchmark() -> None:
    names = ["add 1 number", f"add {LENGTH} numbers", f"product of side {SIDE}", "training step"]

    def report(who: str, works: list[Work]) -> None:
        for name, work in zip(names, works, strict=True):
            taken = _microseconds(work)
            print(f"{who}, float32, {name}:", "ran" if SIMULATED else f"{taken:.1f} microseconds")

    ours = _arithmetic(lambda shape: nd.ones(shape, GPU), nd.dot)
    report("minigluon", [*ours, training_step(network(), BATCH)])
    try:
        report("PyTorch (eager)", _on_torch())
    except Skip as reason:
        print(f"PyTorch is skipped, because {reason}.")
