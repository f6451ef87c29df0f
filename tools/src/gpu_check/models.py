"""A small network with a layer of each kind, and its training step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import minigluon as mx
from minigluon.gluon import nn

nd: Any = mx.nd
GPU = mx.gpu(0)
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
