"""Cases for layers, losses, metrics and optimizers.

The classes are found in their modules. Their options are drawn by name from `_CHOICES`, so a new
class needs an entry here only for an argument or an input that no other has.
"""

from __future__ import annotations

import inspect
import random
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import minigluon as mx
from compare_mxnet.actions import named
from compare_mxnet.cases import Case

Options = dict[str, Any]


def _made(subject: str, **options: Any) -> Options:
    return {"subject": subject, "options": options}


_CELLS = [_made(f"gluon.rnn.{kind}Cell", hidden_size=4) for kind in ("LSTM", "GRU", "RNN")]
_DENSE = _made("gluon.nn.Dense", units=3)
_SCHEDULE = _made("lr_scheduler.FactorScheduler", step=1, factor=0.5)

# Flags need no entry.
_CHOICES: dict[str, Any] = {
    name: choices
    for spellings, choices in {
        "units channels hidden_size hidden_channels output_dim": [2, 4],
        "kernel_size pool_size i2h_kernel": [1, 2, 3],
        "h2h_kernel": [1, 3],
        "strides dilation groups num_groups num_layers factor i2h_dilate h2h_dilate": [1, 2],
        "padding output_padding i2h_pad": [0, 1],
        "activation": ["relu", "tanh", "sigmoid", "softrelu", "softsign"],
        "axis": [1, -1],
        "input_dim": [6],
        "projection_size": [3],
        "function": ["tanh", "relu"],
        "rate dropout zoneout_outputs zoneout_states drop_inputs drop_states": [0, 0.25],
        "alpha beta margin rho weight smoothing_parameter": [0.3, 0.8],
        "base_cell l_cell r_cell": _CELLS,
        "label_format": ["signed", "binary"],
        "average": ["macro", "micro"],
        "top_k": [2, 3],
        "ignore_label": [None, 1],
        "learning_rate": [0.1, 0.02],
        "momentum beta1 beta2 gamma1 gamma2": [0.5, 0.9],
        "epsilon eps": [1e-3, 1e-6],
        "wd wd_lh lamda lamda1 eta schedule_decay lower_bound": [0.01, 0.1],
        "rescale_grad clip_gradient clip_weights upper_bound": [0.5, 1.5],
        "begin_num_update": [0, 5],
        "lr_scheduler": [_SCHEDULE],
    }.items()
    for name in spellings.split()
}


def cases(seed: int, draws: int) -> Iterator[Case]:
    """Yield each class with its defaults, and `draws` times with random options."""
    layers = ("nn", "rnn", "contrib.nn", "contrib.rnn", "contrib.cnn")
    kinds: list[tuple[str, type, str, Callable[..., Options]]] = [
        *((f"gluon.{module}", mx.gluon.Block, "block", _layer) for module in layers),
        ("gluon.loss", mx.gluon.loss.Loss, "block", _loss),
        ("metric", mx.metric.EvalMetric, "metric", _metric),
        ("optimizer", mx.optimizer.Optimizer, "optimizer", _optimizer),
        ("optimizer.contrib", mx.optimizer.Optimizer, "optimizer", _optimizer),
    ]
    for module, base, action, arguments_for in kinds:
        for name, cls in _concrete(module, base):
            rng, seen = random.Random(f"{seed} {name}"), set()
            for draw in range(draws + 1):
                options = _options(cls, base, rng, 0.4 if draw else 0)
                arguments = arguments_for(name, options, np.random.RandomState([seed, draw]))
                shown = options | {n: v for n, v in arguments.items() if type(v) in (bool, str)}
                label = ", ".join(f"{n}={value!r}" for n, value in shown.items())
                if label not in seen:
                    seen.add(label)
                    arguments["options"] = options
                    yield Case(action, f"{module}.{name}", label, arguments, bool(draw))


def _concrete(module: str, base: type) -> Iterator[tuple[str, type]]:
    bases = (
        "(Hybrid|Symbol)?Block|(Hybrid)?RecurrentCell|ModifierCell|Optimizer|(Eval|Custom)Metric"
    )
    for name, cls in inspect.getmembers(named(mx, module), inspect.isclass):
        abstract = re.fullmatch(f"_.*|{bases}", name) or (cls is base)
        if issubclass(cls, base) and not abstract:
            yield name, cls


def _options(cls: type, base: type, rng: random.Random, share: float) -> Options:
    """Draw the required arguments of a class, and `share` of the others."""
    parameters = dict(inspect.signature(cls).parameters)
    if base is mx.optimizer.Optimizer:
        parameters = {**inspect.signature(base).parameters, **parameters}
    options = {}
    for name, parameter in parameters.items():
        choices = [False, True] if isinstance(parameter.default, bool) else _CHOICES.get(name)
        if choices and (parameter.default is parameter.empty or rng.random() < share):
            options[name] = rng.choice(choices)
    return options


def _floats(rng: np.random.RandomState, *shape: int, low: float = -2) -> np.ndarray:
    return rng.uniform(low, 2, shape).astype(np.float32)


def _labels(rng: np.random.RandomState, classes: int, *shape: int) -> np.ndarray:
    return rng.randint(0, classes, shape).astype(np.float32)


def _modes(rng: np.random.RandomState) -> Options:
    return {"training": bool(rng.randint(2)), "hybridized": bool(rng.randint(2))}


def _layer(name: str, options: Options, rng: np.random.RandomState) -> Options:
    stated = re.search(r"(\d)D", name)
    axes = int(stated[1]) if stated else 2 if re.search("Deformable|Norm", name) else 1
    shape, extra = (2, 8 if "Shuffle" in name else 4, *(5, 6, 4)[:axes]), Options()
    if name.endswith("Cell"):
        if stated:
            options["input_shape"] = shape[1:]
        shape, extra = (2, 3, *(shape[1:] if stated else [4])), {"unroll": 3}
    if re.search("Sequential|Concurrent", name):
        extra["children"] = tuple(_CELLS[:2]) if name.endswith("Cell") else (_DENSE, _DENSE)
    data = _labels(rng, 6, 2, 3) if "Embedding" in name else _floats(rng, *shape)
    return {"inputs": [data], **_modes(rng), **extra}


def _loss(name: str, options: Options, rng: np.random.RandomState) -> Options:
    scores, other, bits = _floats(rng, 4, 5), _floats(rng, 4, 5), _labels(rng, 2, 4, 5)
    chances = np.exp(other) / np.exp(other).sum(1, keepdims=True)
    sparse = options.get("sparse_label", True)
    inputs = {
        "Softmax": [scores, _labels(rng, 5, 4) if sparse else chances],
        "Sigmoid": [chances if options.get("from_sigmoid") else scores, bits],
        "KLDiv": [scores, chances],
        "CTC": [_floats(rng, 4, 6, 5), _labels(rng, 4, 4, 2)],
        "Hinge|Logistic": [
            scores,
            bits if options.get("label_format") == "binary" else 2 * bits - 1,
        ],
        "Triplet": [scores, other, chances],
        "Poisson": [chances, 1 + _labels(rng, 4, 4, 5)],
        "Cosine": [scores, other, 2 * bits[:, 0] - 1],
        "": [scores, other],
    }
    return {"inputs": next(x for key, x in inputs.items() if re.search(key, name)), **_modes(rng)}


def _metric(name: str, options: Options, rng: np.random.RandomState) -> Options:
    def batch(size: int) -> list[np.ndarray]:
        if re.search("MAE|MSE|Pearson", name):
            return [_floats(rng, size, 2), _floats(rng, size, 2)]
        classes = 2 if name in ("F1", "MCC") else 4
        return [_labels(rng, classes, size), rng.dirichlet([1] * classes, size).astype(np.float32)]

    if name == "CompositeEvalMetric":
        options["metrics"] = ["acc", "ce"]
    return {"batches": [batch(size) for size in (12, 7, 9)]}


def _optimizer(name: str, options: Options, rng: np.random.RandomState) -> Options:
    weight, *gradients = (_floats(rng, 30, 20) for _ in range(5))
    if options.get("multi_precision"):
        weight, gradients = weight.astype(np.float16), [g.astype(np.float16) for g in gradients]
    return {"weight": weight, "gradients": gradients}
