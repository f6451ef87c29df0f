"""The table of ONNX forms. A form takes the builder and a call, and returns the call's results.

16-bit arguments arrive as float32, and results are cast to the operator's dtypes afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace

from minigluon.base import MXNetError
from minigluon.onnx.builder import Builder, Tensor


class Call(SimpleNamespace):
    """An operator's arguments by name, defaults included.

    It also has the operator `op`, its `arrays` as a dict, those as `given` (not widened), its
    `settings`, the `numbers` among its arrays, and `results`, the types that it gave in the trace.
    `inlined(body, tensors)` appends the nodes of a loop's or a branch's body, and returns its
    results.
    """


Tensors = Tensor | Sequence[Tensor]
Form = Callable[[Builder, Call], Tensors]
FORMS: dict[str, Form] = {}


def form(names: str) -> Callable[[Form], Form]:
    """Register a function as the form of the operators `names`."""

    def register(function: Form) -> Form:
        FORMS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def lacks(c: Call, *options: str) -> None:
    """Refuse a call that sets one of `options`."""
    for option in options:
        if (given := getattr(c, option)) is not None and given is not False:
            raise MXNetError(f"ONNX has nothing for {option}={given!r}")
