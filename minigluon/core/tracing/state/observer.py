"""Watching the Python code of one trace.

It starts from the arguments and from each block that is called, and goes on to whatever the code is
handed. An object's attributes are noted as they are read. A container is read as a whole.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import queue
import random
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from minigluon.base import Untraceable
from minigluon.compiler.sizes import current_example
from minigluon.core.dialects import switches
from minigluon.core.modes import modes
from minigluon.core.tracing.state import bytecode
from minigluon.core.tracing.state.following import Follower
from minigluon.core.tracing.state.generators import Generators, is_generator
from minigluon.core.tracing.state.kinds import (
    BARE_NAMESPACES,
    CONTAINERS,
    Source,
    has_plain_fields,
    is_special,
    module_of,
    source_of,
)
from minigluon.core.tracing.state.ledger import Change, Ledger
from minigluon.core.tracing.state.places import (
    ATTRIBUTE,
    BYTES,
    CLASS_ITEM,
    CONTENTS,
    END,
    FIELD,
    MISSING,
    SIZE,
    Place,
    contents_of,
)
from minigluon.core.tracing.state.spying import Spies
from minigluon.support.settled import Settled

# Using one of these changes it, in a way that can be neither seen nor undone.
_CONSUMED = (Iterator, queue.Queue, queue.SimpleQueue, random.SystemRandom)
_NOT_CONSUMED = (io.IOBase, weakref.ProxyType, weakref.CallableProxyType)  # Yet with a `__next__`.
# Code that asks for one of these gets all the fields: `vars`, `copy` and `pickle` do.
_ALL_FIELDS = ("__dict__", "__getstate__", "__reduce__", "__reduce_ex__")
_LOOKUPS = ("__getattr__", "__getattribute__")

DRAWS = "it draws from Python's or NumPy's random generator (those of mx.random compile)"
SETS_UP = "it sets up parameters while sizes are free"


class Observer:
    """If it is `strict`, it raises `Untraceable` at what a replay would skip."""

    def __init__(self, args: Any, kwargs: Any, strict: bool) -> None:
        self.strict = strict
        self.obstacle = ""  # The reason, in case the traced code catches the error.
        self.ledger = Ledger(args, kwargs, self._look_into, self.refuse)
        self._follower, self._generators = Follower(self.ledger), Generators()
        self._spies, self._spied = Spies(self), set[int]()
        self._new_blocks: dict[int, Any] = {}
        self._parameter_arrays: list[Any] = []
        self._modes = modes.recording, modes.training
        self._is_paused = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Note nothing meanwhile. At the end, look into whatever has turned up."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
            if not was_paused:
                self.ledger.catch_up()
        finally:
            self._is_paused = was_paused

    def start(self) -> None:
        with self.paused():
            # `npx.set_np` changes what code does. Each thread has its own switches.
            position = self.ledger.give(switches, "npx.set_np")
            for name in ("array", "shape"):
                self.ledger.read(Place(position, ATTRIBUTE, name))

    def refuse(self, reason: str) -> None:
        if self.strict:
            self.obstacle = reason
            raise Untraceable(reason)

    def memoized_caller(self) -> str | None:
        """Return the name of a function under `lru_cache` that is running now, if one is."""
        memoized = self._follower.memoized
        frame = inspect.currentframe() if memoized else None
        while frame is not None and frame.f_code not in memoized:
            frame = frame.f_back
        return None if frame is None else frame.f_code.co_name

    # What blocks and parameters tell

    def watch(self, thing: Any, label: str) -> None:
        """Follow a block or the like, however the code came by it."""
        if not self._is_paused and id(thing) not in self._new_blocks:
            with self.paused():
                self.ledger.hold(thing, label)
                self.ledger.labels[self._position(thing)] = label

    def refuse_hooks(self, hooks: dict[Any, Any], block: str) -> None:
        """A hook is to run in every call, on arrays. Once it is detached, tracing starts again."""
        if self.strict:
            with self.paused():
                self.ledger.read(Place(self.ledger.give(hooks, f"the hooks of {block}"), SIZE))
        else:
            self.watch(hooks, f"the hooks of {block}")  # So that what they write is undone.
        self.refuse(f"{block} has a hook")

    def note_new_block(self, block: Any) -> None:
        """A block that the traced code makes has no state from before."""
        self._new_blocks[id(block)] = block
        with self.paused():
            self._follower.note_block(type(block))
            self.ledger.hold(type(block), type(block).__name__)

    def note_read(self, thing: Any, name: str) -> None:
        """Guard an attribute that is otherwise bookkeeping."""
        if id(thing) in self._spied:
            with self.paused():
                self.ledger.read(Place(self._position(thing), FIELD, name))

    def note_parameter_arrays(self, arrays: Iterable[Any]) -> None:
        self._parameter_arrays += arrays

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """Let code run that runs only once, such as an initializer. What it does stays done."""
        if current_example() is not None:  # That trace may yet be dropped, and its sizes with it.
            self.refuse(SETS_UP)
        self._refuse_draws()  # Those could not be taken back afterwards.
        with self.paused():
            yield
        self._generators.start_again()

    @contextlib.contextmanager
    def without_writes(self) -> Iterator[None]:
        """Refuse writes by the body of a loop or a branch, which is traced just once."""
        before = self._writes_so_far()
        yield
        if self._writes_so_far() != before:
            self.refuse("the body of a loop or a branch changes Python state")

    def _writes_so_far(self) -> Any:
        with self.paused():
            changes, assigned = self.ledger.changes(), self.ledger.assigned_values()
        values = [new if place.access in (CONTENTS, END) else [new] for place, new in changes]
        values += [contents_of(value) for value in assigned if type(value) in CONTAINERS]
        return self.ledger.assignments, [list(map(id, each)) for each in values]

    # The end of the trace

    def stop(self) -> None:
        self._is_paused = True
        self._spies.remove()

    def has_drawn(self) -> bool:
        return bool(self._generators.drawn_from(self._follower.may_draw))

    def _refuse_draws(self) -> None:
        if self.has_drawn():
            self.refuse(DRAWS)

    def changes(self) -> list[Change]:
        """Return the writes of code that has finished, or refuse it."""
        ledger = self.ledger
        if self.obstacle:
            self.refuse(self.obstacle)
        self._refuse_draws()
        if self._follower.type_test and current_example() is not None:
            self.refuse(f"{self._follower.type_test}, which tells a free number from a plain one")
        if (modes.recording, modes.training) != self._modes:
            self.refuse("it leaves recording or training switched")
        for place, _ in ledger.changes():
            if place.access is BYTES:
                self.refuse(f"it writes into a NumPy array, {ledger.labels[place.holder]}")
            elif place.access is not END:
                ledger.read(place)  # Only an assignment that was seen hides what was there.
        for array in self._parameter_arrays:  # It stays an input, whatever an attribute then holds.
            if ledger.position_of(array) is not None:
                ledger.hold(array, "a parameter")
        ledger.catch_up()
        return ledger.changes()

    def undo(self) -> None:
        """Leave all as it was before the trace."""
        self.ledger.undo()
        modes.recording, modes.training = self._modes
        self._generators.take_back(self._follower.may_draw)

    # What turns up

    def _look_into(self, position: int) -> None:
        thing = self.ledger.things[position]
        cls = type(thing)
        if is_generator(thing):
            self._generators.add(thing)
        elif cls in BARE_NAMESPACES:
            self.ledger.read_all_fields(position)
        elif has_plain_fields(cls):
            if hasattr(cls, "_bookkeeping"):
                self._follower.note_block(cls)
            self._follower.note_instance(cls)
            self._spies.place_in(cls)
            self._spied.add(id(thing))
            if _may_bypass_spies(cls) and hasattr(thing, "__dict__"):
                self.ledger.read_all_fields(position)
        elif issubclass(cls, _CONSUMED) and not issubclass(cls, _NOT_CONSUMED):
            self.refuse(f"using {self.ledger.labels[position]}, a {cls.__name__}, changes it")
        else:
            self._follower.follow(position)
            if self._follower.makes_unseeded_generator:
                self.refuse("it makes a random generator whose seed may be missing")

    # What the spies tell

    def follows(self, thing: Any, name: str) -> bool:
        if id(thing) not in self._spied or self._is_paused:
            return False
        if modes.trace is None or modes.trace.observer is not self:  # It is another thread.
            return False
        return name not in getattr(type(thing), "_bookkeeping", ())

    def before_read(self, thing: Any, name: str, caller: types.FrameType) -> None:
        with self.paused():
            if not is_special(name):
                self._read_attribute(thing, name, bytecode.use_in(caller, name))
            elif name in _ALL_FIELDS and hasattr(thing, "__dict__") and not _is_ours(caller):
                self.ledger.read_all_fields(self._position(thing))

    def before_write(self, thing: Any, name: str) -> None:
        with self.paused():
            if (place := self._own_place(thing, name)) is not None:
                self.ledger.touch(place)
            else:
                self.ledger.hold(_inherited(type(thing), name), name)  # A property has code.

    def after_write(self, thing: Any, name: str) -> None:
        with self.paused():
            if (place := self._own_place(thing, name)) is not None:
                self.ledger.note_assigned(place)

    def _position(self, thing: Any) -> int:
        position = self.ledger.position_of(thing)
        assert position is not None
        return position

    def _own_place(self, thing: Any, name: str) -> Place | None:
        """Return where `thing` itself would keep an attribute. It keeps no property."""
        inherited = _inherited(type(thing), name)
        if isinstance(inherited, Settled):
            self.refuse(f"it uses {name}, which each step changes")
        if isinstance(inherited, types.MemberDescriptorType):
            return Place(self._position(thing), ATTRIBUTE, name)
        if hasattr(type(inherited), "__set__") or not hasattr(thing, "__dict__"):
            return None
        return Place(self._position(thing), FIELD, name)

    def _read_attribute(self, thing: Any, name: str, use: bytecode.Use) -> None:
        """Read each place that Python looks at: the object, and then its classes in order."""
        ledger, place = self.ledger, self._own_place(thing, name)
        if place is not None and (place.access is ATTRIBUTE or name in vars(thing)):
            ledger.read(place, use)
            return
        for cls in type(thing).__mro__:
            is_fixed = source_of(module_of(cls)) in (Source.OURS, Source.STANDARD)
            if not is_fixed:
                member = Place(ledger.give(cls, cls.__name__), CLASS_ITEM, name)
                ledger.touch_variable(member)
                ledger.read(member, use)
            if name in vars(cls):
                if is_fixed and (callable(vars(cls)[name]) or name.startswith("_")):
                    ledger.hold(vars(cls)[name], name)
                    return  # Guards for these would cost more than all others.
                break
        if place is not None:
            ledger.read(place)


def _inherited(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def _may_bypass_spies(cls: type) -> bool:
    """Tell whether `cls` fetches fields with `object.__getattribute__`, as proxies do."""
    methods = (vars(base).get(name) for base in cls.__mro__ for name in _LOOKUPS)
    functions = [x for x in methods if isinstance(x, types.FunctionType)]
    return any("__getattribute__" in function.__code__.co_names for function in functions)


def _is_ours(frame: types.FrameType) -> bool:
    return source_of(frame.f_globals.get("__name__", "")) is Source.OURS
