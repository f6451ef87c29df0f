"""Inception, version 3: Szegedy et al., 2015."""

from __future__ import annotations

from typing import Any

from minigluon.gluon import nn
from minigluon.gluon.contrib.nn import HybridConcurrent
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision.parts import Classifier, branches, chain, loaded, norm_relu
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray.files import Path

__all__ = ["Inception3", "inception_v3"]


def _conv(channels: int, height: int = 1, width: int = 0) -> HybridBlock:
    """Return a convolution that keeps the image's size. Without a `width` it is square."""
    kernel = height, width or height
    return _normalized(channels, kernel, padding=tuple(n // 2 for n in kernel))


def _normalized(channels: int, kernel: Any, **settings: Any) -> HybridBlock:
    return chain(nn.Conv2D(channels, kernel, use_bias=False, **settings), *norm_relu(epsilon=1e-3))


def _halving(channels: int) -> HybridBlock:
    return _normalized(channels, 3, strides=2)


def _pooled(channels: int) -> HybridBlock:
    return chain(nn.AvgPool2D(3, 1, 1), _conv(channels))


def _fine(pooled: int) -> list[HybridBlock]:
    return [
        chain(_conv(64)),
        chain(_conv(48), _conv(64, 5)),
        chain(_conv(64), _conv(96, 3), _conv(96, 3)),
        _pooled(pooled),
    ]


def _to_medium() -> list[HybridBlock]:
    return [
        chain(_halving(384)),
        chain(_conv(64), _conv(96, 3), _halving(96)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _medium(n: int) -> list[HybridBlock]:
    return [
        chain(_conv(192)),
        chain(_conv(n), _conv(n, 1, 7), _conv(192, 7, 1)),
        chain(_conv(n), _conv(n, 7, 1), _conv(n, 1, 7), _conv(n, 7, 1), _conv(192, 1, 7)),
        _pooled(192),
    ]


def _to_coarse() -> list[HybridBlock]:
    return [
        chain(_conv(192), _halving(320)),
        chain(_conv(192), _conv(192, 1, 7), _conv(192, 7, 1), _halving(192)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _coarse() -> list[HybridBlock]:
    def forked(*stem: HybridBlock) -> HybridBlock:
        return chain(chain(*stem), branches(chain(_conv(384, 1, 3)), chain(_conv(384, 3, 1))))

    return [chain(_conv(320)), forked(_conv(384)), forked(_conv(448), _conv(384, 3)), _pooled(192)]


# Each module's name, the function that makes its branches, and that function's arguments.
_MODULES: list[Any] = [
    *((f"A{i}", _fine, pooled) for i, pooled in enumerate((32, 64, 64), 1)),
    ("B", _to_medium),
    *((f"C{i}", _medium, n) for i, n in enumerate((128, 160, 160, 192), 1)),
    ("D", _to_coarse),
    ("E1", _coarse),
    ("E2", _coarse),
]


class Inception3(Classifier):
    """For 299x299 images: eleven modules of parallel branches, on ever coarser grids."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(
                _halving(32), _normalized(32, 3), _conv(64, 3), nn.MaxPool2D(3, 2)
            )
            self.features.add(_conv(80), _normalized(192, 3), nn.MaxPool2D(3, 2))
            for name, paths, *sizes in _MODULES:
                module = HybridConcurrent(axis=1, prefix=f"{name}_")
                with module.name_scope():
                    module.add(*paths(*sizes))
                self.features.add(module)
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(
    pretrained: bool = False, ctx: Contexts | None = None, root: Path | None = None, **kwargs: Any
) -> HybridBlock:
    """Return an `Inception3`. `get_model` explains the arguments."""
    return loaded(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)
