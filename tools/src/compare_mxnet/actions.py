"""What a case does. Each action runs unchanged on either framework, which it gets as `mx`."""

from __future__ import annotations

import functools
import importlib
import inspect
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compare_mxnet.cases import Failure

Aspects = dict[str, Any]


def complaint(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if not line.startswith(("Traceback", "  "))]
    return f"{type(error).__name__}: {' '.join(lines):.200}"


def named(mx: Any, subject: str) -> Any:
    def step(owner: Any, name: str) -> Any:
        if hasattr(owner, name) or not inspect.ismodule(owner):
            return getattr(owner, name)
        return importlib.import_module(f"{owner.__name__}.{name}")

    return functools.reduce(step, subject.split("."), mx)


def _arrays(mx: Any, given: Any) -> Any:
    if isinstance(given, list):
        return [_arrays(mx, x) for x in given]
    return mx.nd.array(given, dtype=given.dtype) if isinstance(given, np.ndarray) else given


def _flat(nested: Any) -> list[Any]:
    if isinstance(nested, list | tuple):
        return [leaf for part in nested for leaf in _flat(part)]
    return [] if nested is None else [nested]


def _numbered(aspect: str, nested: Any) -> Aspects:
    return {f"{aspect} {i}": x.asnumpy() for i, x in enumerate(_flat(nested))}


def _results(mx: Any, call: Callable[[], Any], training: bool) -> Aspects:
    """Return the results, as "samples" if they depend on the seed."""
    runs = []
    for seed in (1, 2):
        mx.random.seed(seed)
        with mx.autograd.train_mode() if training else mx.autograd.predict_mode():
            runs.append(call())
    first, second = ([x.asnumpy().tobytes() for x in _flat(run)] for run in runs)
    return _numbered("result" if first == second else "samples", runs[0])


def _gradients(mx: Any, call: Callable[[], Any], leaves: Aspects, training: bool) -> Aspects:
    """Return the gradients of `leaves` under seeded heads, which every dtype holds exactly."""
    rng = np.random.RandomState(11)
    try:
        with mx.autograd.record(training):
            results = [x for x in _flat(call()) if np.dtype(x.dtype).kind == "f"]
        heads = [mx.nd.array(rng.randint(-8, 9, x.shape) / 8, dtype=x.dtype) for x in results]
        mx.autograd.backward(results, heads, train_mode=training)
        return {f"gradient {name}": leaf.grad.asnumpy() for name, leaf in leaves.items()}
    except Exception as error:
        return {f"gradient {name}": Failure(complaint(error)) for name in leaves}


def operator(
    mx: Any,
    subject: str,
    inputs: list[Any],
    attributes: Aspects,
    training: bool,
    slopes: list[int],
    out: Sequence[int] = (),
) -> Aspects:
    """Call an operator, and differentiate it along the inputs at the places `slopes`.

    The inputs at the places `out` take its results.
    """
    operation, arrays = named(mx, subject), _arrays(mx, inputs)

    def function(*given: Any) -> Any:
        return operation(*given, **attributes, **({"out": [given[i] for i in out]} if out else {}))

    found = _results(mx, lambda: function(*_arrays(mx, inputs)), training)
    if "samples 0" in found:
        return found
    if slopes:
        for place in slopes:
            arrays[place].attach_grad()
        leaves = {str(place): arrays[place] for place in slopes}
        training = training or "Pooling" in subject  # Only then does MXNet note the maxima.
        found |= _gradients(mx, lambda: function(*arrays), leaves, training)
    else:
        _numbered("result", function(*arrays))
    return found | _numbered("input afterwards", [x for x in arrays if hasattr(x, "asnumpy")])


def _built(mx: Any, subject: str, options: Aspects) -> Any:
    """Call a class. An option may be a dict that describes another call."""
    made = {
        name: _built(mx, **value) if isinstance(value, dict) else value
        for name, value in options.items()
    }
    return named(mx, subject)(**made)


def block(
    mx: Any,
    subject: str,
    options: Aspects,
    inputs: list[Any],
    training: bool,
    hybridized: bool,
    children: tuple[Aspects, ...] = (),
    unroll: int = 0,
) -> Aspects:
    """Run a layer, a cell or a loss, with weights that depend on their names alone."""
    net, arrays = _built(mx, subject, options), _arrays(mx, inputs)
    for child in children:
        net.add(_built(mx, **child))
    net.initialize()
    net.hybridize(hybridized)

    def call() -> Any:
        return net.unroll(unroll, *arrays, merge_outputs=True) if unroll else net(*arrays)

    call()
    parameters = net._collect_params_with_prefix()
    for name, parameter in parameters.items():
        rng = np.random.RandomState(zlib.crc32(name.encode()))
        low = 0.25 if "var" in name else -0.5
        parameter.set_data(mx.nd.array(rng.uniform(low, 0.5, parameter.shape)))
    found = _results(mx, call, training)
    found["names"] = sorted(name.removeprefix(net.prefix) for name in net.collect_params())
    if "samples 0" in found:
        return found
    arrays[0].attach_grad()
    leaves = {name: p.data() for name, p in parameters.items() if p.grad_req != "null"}
    return found | _gradients(
        mx, call, {"input": arrays[0], **leaves}, training or "Pool" in subject
    )


def metric(mx: Any, subject: str, options: Aspects, batches: list[Any]) -> Aspects:
    """Read a metric before any batch, after each, and across `reset_local`."""
    measure, found = _built(mx, subject, options), {}
    for step, batch in enumerate([None, *batches]):
        if step == len(batches):
            measure.reset_local()
        if batch is not None:
            measure.update(*([x] for x in _arrays(mx, batch)))
        found["names"], value = measure.get()
        found[f"result {step}"] = np.array(value, np.float32)
        found[f"global result {step}"] = np.array(measure.get_global()[1], np.float32)
    return found


def optimizer(
    mx: Any, subject: str, options: Aspects, weight: np.ndarray, gradients: list[np.ndarray]
) -> Aspects:
    """Return the weights after each update."""

    def steps() -> list[Any]:
        update = mx.optimizer.get_updater(_built(mx, subject, options))
        current, history = _arrays(mx, weight), []
        for gradient in gradients:
            update(0, _arrays(mx, gradient), current)
            history.append(current.copy())
        return history

    return _results(mx, steps, False)


def _parameters(function: Any) -> list[tuple[str, str, str | None]] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None

    def shown(default: Any) -> str | None:
        if isinstance(default, type) and issubclass(default, np.generic):
            return repr(default.__name__)
        if type(default) in (int, float, bool):
            return repr(float(default))
        return repr(default) if isinstance(default, str | tuple | None) else None

    return [
        (p.name, p.kind.name, "required" if p.default is p.empty else shown(p.default))
        for p in parameters
    ]


def surface(mx: Any, subject: str) -> Aspects:
    """Return the public members of a module or a class, with the parameters of those it calls."""
    owner, found = named(mx, subject), {}
    for name in dir(owner):
        member = getattr(owner, name, None)
        home = getattr(member, "__module__", None) or ""
        imported = inspect.ismodule(owner) and not home.startswith(owner.__name__)
        if not name.startswith("_") and not (imported and mx.__name__ == "mxnet"):
            parameters = _parameters(member) if callable(member) else None
            takes_self = inspect.isfunction(inspect.getattr_static(owner, name, None))
            found[name] = parameters and parameters[takes_self and inspect.isclass(owner) :]
    return found
