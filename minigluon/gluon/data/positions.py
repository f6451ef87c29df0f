"""What a sampler, a loader or an iterator carries from one pass to the next.

That is each of its attributes that is a number, a string, a container of those, an array, a random
generator or another sampler. Anything else, such as a dataset, is left alone, and so are the
attributes that its class lists in `_not_saved`.
"""

from __future__ import annotations

import copy
import functools
import operator
import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigluon.base import DTYPES, int64
from minigluon.context import cpu
from minigluon.core.creation import array
from minigluon.core.internals import is_numpy
from minigluon.core.ndarray import NDArray
from minigluon.gluon.data.dataloader import DataLoader
from minigluon.gluon.data.sampler import Sampler

Position = dict[str, tuple[str, Any]]  # By attribute, its kind and its contents.
Assignment = Callable[[], object]  # It restores one attribute, and cannot fail.


def has_position(part: Any) -> bool:
    return isinstance(part, Sampler | DataLoader) or _is_array_iterator(part)


def _is_array_iterator(source: Any) -> bool:
    from minigluon.io import NDArrayIter  # That package loads on first use.

    return isinstance(source, NDArrayIter)


def position_of(source: Any) -> Position:
    """Return what `source` holds, in forms that a checkpoint can store."""
    encoded = ((name, _encoded(value)) for name, value in _attributes(source).items())
    return {name: pair for name, pair in encoded if pair is not None}


def _attributes(source: Any) -> dict[str, Any]:
    if isinstance(source, DataLoader):
        return {"_batch_sampler": source._batch_sampler}
    if not isinstance(source, Sampler):
        names = "idx", "_order", "_carried", "_left_over", "cursor"
        return {name: getattr(source, name) for name in names}
    return {name: x for name, x in vars(source).items() if name not in source._not_saved}


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        value = list(value.items())
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str | np.integer | np.floating)


def _encoded(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, Sampler):
        return "sampler", (type(value).__name__, position_of(value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        stored = value.dtype if value.dtype.name in DTYPES else int64
        return "array", (array(value.astype(stored), cpu(), stored), value.dtype.name, value.shape)
    if type(value) is list and value and all(_is_index(item) for item in value):
        return "indices", array(value, cpu(), int64)  # Too many, as a rule, for text.
    if isinstance(value, np.random.RandomState):
        return "numpy", _listed(value.get_state(legacy=False))
    if isinstance(value, np.random.Generator):
        return "numpy", _listed(value.bit_generator.state)
    if type(value) is random.Random:
        return "python", value.getstate()
    if isinstance(value, NDArray):
        return "ndarray", (value, value.shape, is_numpy(value))
    if type(value) is set and _is_plain(list(value)):
        return "set", list(value)
    if type(value) is deque and _is_plain(list(value)):
        return "deque", (list(value), value.maxlen)
    if isinstance(value, dict) and type(value) is not dict and _is_plain(dict(value)):
        return "items", dict(value)  # Of a `Counter` or the like.
    return ("plain", value) if _is_plain(value) else None


def _is_index(item: Any) -> bool:
    return (type(item) is int or isinstance(item, np.integer)) and 0 <= int(item) < 2**63


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _listed(part) for key, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def assignments(source: Any, position: Position, same_rank: bool) -> Iterator[Assignment]:
    """Yield what brings `source` to `position`. Raise `ValueError` if that is another's."""
    who = type(source).__name__
    for name, (kind, contents) in position.items():
        current: Any = getattr(source, name, None)
        if name.startswith("__") or callable(current):
            raise ValueError(f"a {who} does not save its {name}")
        if kind == "sampler":
            if contents[0] != type(current).__name__:
                raise ValueError(f"a {contents[0]} was saved, got {type(current).__name__}")
            yield from assignments(current, contents[1], same_rank)
            continue
        value = _decoded(kind, contents, current)
        is_shared = name in getattr(source, "_same_on_all_ranks", ())
        if not (same_rank or is_shared or (kind == "plain" and value == current)):
            raise ValueError(
                f"another rank saved the {name} of a {who}. Let each rank save its own checkpoint, "
                "or load this one without samplers"
            )
        if name == "_order" and _is_array_iterator(source) and len(value) != len(current):
            raise ValueError(f"{len(value)} samples were saved, but the {who} has {len(current)}")
        if kind == "numpy":  # A generator stays the same object, since other code may share it.
            yield functools.partial(_set_numpy_state, current, contents)
        elif kind == "python" and type(current) is random.Random:
            yield functools.partial(current.setstate, contents)
        else:
            yield functools.partial(operator.setitem, vars(source), name, value)


def _decoded(kind: str, contents: Any, current: Any) -> Any:
    if kind == "array":
        values, dtype, shape = contents
        return values.asnumpy().astype(dtype).reshape(shape)
    if kind == "indices":
        return contents.asnumpy().tolist()
    if kind == "python":
        generator = random.Random(0)
        generator.setstate(contents)
        return generator
    if kind == "numpy":
        return _set_numpy_state(copy.deepcopy(current), contents)
    if kind == "ndarray":
        values, shape, is_numpy = contents
        values = values.as_in_context(getattr(current, "context", cpu()))
        return values.as_np_ndarray().reshape(shape) if is_numpy else values
    if kind == "set":
        return set(contents)
    if kind == "deque":
        return deque(*contents)
    if kind == "items" and isinstance(current, dict):
        mapping = copy.copy(current)
        mapping.clear()
        mapping.update(contents)
        return mapping
    return contents


def _set_numpy_state(generator: Any, state: Any) -> Any:
    position = state["state"].get("pos", 0), state.get("buffer_pos", 0)
    if not (0 <= position[0] <= 624 and 0 <= position[1] <= 4):
        raise ValueError("a generator is out of range")  # NumPy would read past its end.
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
    return generator
