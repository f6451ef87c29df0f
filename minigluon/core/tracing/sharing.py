"""Which symbols of a trace would share memory, were they arrays, and passing writes between them.

A symbol is a value, so a write reaches that symbol alone. To give the imperative answer, a write to
a view is also a write to a part of its base, and a view whose base has changed is taken again:

    row = x[0]
    row += 1     # And then x[0] = row.
    x[0, 1] = 5
    y = row * 2  # But first row = x[0].
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable

from minigluon.base import Shape, boolean
from minigluon.compiler import ir
from minigluon.core import dispatch
from minigluon.core.dispatch import invoke
from minigluon.core.modes import modes
from minigluon.core.tracing.graph import Node, place_on_tape
from minigluon.core.tracing.tracer import Tracer
from minigluon.ops.subscript import Key, slice_for, spell_out


@dataclasses.dataclass
class View:
    """A symbol that the call `node` took from its `base`, by a `key` or else as a whole."""

    symbol: Tracer
    base: Tracer
    node: Node
    key: Key | None
    seen: int  # How often the base had been written when the two last agreed.
    family: int  # The same for all views of one array, and for theirs.

    @property
    def detaches(self) -> bool:
        return self.node.detaches

    def shares_memory(self) -> bool:
        """Other sizes may give another answer. They trace again, but leave no mark in a file."""
        return self.key is None or _is_contiguous(self.base._without_sizes().shape, self.key)

    def base_after_write(self) -> Tracer:
        """Return what the base holds with the view's present contents in it."""
        contents = self.symbol._with_heads(self.symbol._output)
        if self.key is None and self.base._peek().shape:
            return invoke("reshape_like", contents, self.base)
        return invoke("_assign_part", self.base, contents, *self._offsets(), key=self.key or ())

    def taken_again(self) -> Tracer:
        """Return the view of what its base holds now."""
        trace, old = self.symbol._trace, self.symbol._with_heads(self.symbol._output)
        assert self.node.op is not None and trace is not None
        is_cut_off = self.detaches or place_on_tape(old._output).node.detaches  # `attach_grad`.
        if self.node.paused and modes.recording and not is_cut_off:
            trace.refuse("it records a view from under pause(), whose array it has written")
        view = dispatch.call(self.node.op, (self.base, *self._offsets()), {**self.node.attributes})
        return invoke("_overwritten", old, view) if is_cut_off and trace.follows_pauses else view

    def _offsets(self) -> list[Tracer]:
        return [self.base._with_heads(x) for x in list(self.node.inputs.values())[1:]]


def _identity(symbol: Tracer) -> int:
    return id(vars(symbol))  # A symbol has this in common with its twin of `mx.np`.


class Sharing:
    """The views that a trace has taken."""

    def __init__(self) -> None:
        self._views: dict[int, View] = {}
        self._writes: Counter[int] = Counter()  # To each symbol that has views.
        self._written_families: set[int] = set()

    def note_view(self, view: Tracer, base: Tracer, key: Key | None = None) -> None:
        if _identity(view) not in self._views:
            seen = self._writes.setdefault(_identity(base), 0)
            made = View(view, base, view._output.node, key, seen, self._family(base))
            self._views[_identity(view)] = made

    def _family(self, symbol: Tracer) -> int:
        view = self._views.get(_identity(symbol))
        return _identity(symbol) if view is None else view.family

    def note_write(self, target: Tracer, write: Callable[[View, Tracer], None]) -> None:
        """Note that `target` has new contents. If it is a view, `write` those of its base."""
        if _identity(target) in self._writes:
            self._writes[_identity(target)] += 1
            self._written_families.add(self._family(target))
        view = self._views.get(_identity(target))
        if view is not None and view.shares_memory():
            write(view, view.base_after_write())
            view.seen = self._writes[_identity(view.base)]

    def current(self, symbol: Tracer) -> Tracer:
        """Return `symbol` or, if as an array it would have seen a write, what it holds since."""
        view = self._views.get(_identity(symbol)) if self._written_families else None
        if view is None or view.family not in self._written_families:
            return symbol
        return view.taken_again() if self._is_outdated(view) else symbol

    def _is_outdated(self, view: View | None) -> bool:
        while view is not None and view.shares_memory():
            if view.seen != self._writes[_identity(view.base)]:
                return True
            view = self._views.get(_identity(view.base))
        return False


def _is_contiguous(shape: Shape, key: Key) -> bool:
    """Tell whether the part `key` has no gaps. If it has, indexing copies it."""
    parts = [slice_for(item) for item in spell_out(key, shape) if item is not None]
    box = ir.slices(ir.placeholder(shape, boolean), parts)
    if box.op == "input" or not box.size:
        return True
    is_inner = False  # Whether an earlier axis has several elements.
    for size, count, (_, step) in zip(shape, box.shape, box.attrs.region):
        if step != 1 or (is_inner and count != size):
            return False
        is_inner = is_inner or count > 1
    return True
