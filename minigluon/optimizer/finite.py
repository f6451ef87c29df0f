"""`MINIGLUON_CHECK_FINITE` for a fused update, which is no operator and so has no checks inside."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigluon.base import computing_dtype
from minigluon.compiler.ir.finite import NotFiniteError, sought
from minigluon.compiler.runtime import location
from minigluon.core.internals import type_of
from minigluon.core.ndarray import NDArray
from minigluon.optimizer.optimizer import Index, Optimizer
from minigluon.support.config import settings


class Operands(NamedTuple):
    """The arrays of one weight's update."""

    grad: list[NDArray]
    weight: list[NDArray]
    state: list[NDArray]


def _is_sound(array: NDArray) -> bool:
    x = array.asnumpy().astype(computing_dtype(type_of(array).dtype))
    return bool(not np.isnan(x).any() if settings.finite == "nan" else np.isfinite(x).all())


def _flawed(operands: Operands) -> list[str]:
    return [name for name, arrays in operands._asdict().items() if not all(map(_is_sound, arrays))]


@contextlib.contextmanager
def checking(
    optimizer: Optimizer, indices: Sequence[Index], operands: Sequence[Operands]
) -> Iterator[None]:
    """Raise if the update inside leaves a flaw in a weight or its state, and say whence it came."""
    before = list(map(_flawed, operands))
    yield
    for index, arrays, sources in zip(indices, operands, before):
        if _flawed(arrays._replace(grad=[])):
            unnamed = optimizer.idx2name.get(index, f"weight {index!r}")
            name = getattr(optimizer.param_dict.get(index), "name", unnamed)
            complaint = (
                f"{sought(settings.finite)} reached {name} from its argument {sources[0]}"
                if sources
                else f"it made {sought(settings.finite)} in the update of {name}"
            )
            raise NotFiniteError(f"{location.here(type(optimizer).__name__)}: {complaint}")
