"""What the library's other packages may know of an array, beyond what users do.

An array keeps these under private names, which only `core` and an array's own subclasses touch.
They are functions here, and not attributes, so that no editor offers them to users.

>>> from minigluon import nd
>>> x = nd.ones((2, 3))
>>> print(type_of(x), buffer_of(x).strides, place_of(x), is_numpy(x))
float32[2, 3] (12, 4) None False
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Type
from minigluon.core.methods import Array
from minigluon.core.tape import Source

# The shape and dtype of an array or a symbol.
type_of: Callable[[Array], Type] = attrgetter("_type")

# Whether an array or a symbol is of `mx.np`.
is_numpy: Callable[[Array], bool] = attrgetter("_numpy")

# The memory of an array, with no copy. Call `tape.prepare_write` before writing to it.
# A sparse array gives a dense copy, which is read-only.
buffer_of: Callable[[Array], Buffer] = attrgetter("_data")

# An array's place on the tape, if it has one. Unlike `tape.source_of`, it outlives `backward`.
place_of: Callable[[Array], Source | None] = attrgetter("_source")


def places_in(groups: Iterable[Mapping[Any, Array] | None]) -> list[Source | None]:
    """Return the `place_of` each array in `groups`, with no call for each: a step has hundreds."""
    places = []
    for group in groups:
        if group is not None:
            for key in group:
                places.append(group[key]._source)
    return places
