"""Reading the pickles in which MXNet saves an optimizer's states, without `pickle.load`.

A small machine follows the opcodes. It imports nothing and calls nothing that the file names: an
object becomes a `_Record` of its class's name and its contents, and only listed classes pass.
"""

from __future__ import annotations

import dataclasses
import io
import pickletools
import re
import struct
from typing import Any

import numpy as np

from minigluon.base import MXNetError
from minigluon.ndarray.files import load_frombuffer
from minigluon.optimizer.state_format import PLAIN

_ALLOWED = re.compile(
    r"mxnet\.(ndarray(\.ndarray|\.sparse)?|numpy(\.multiarray)?) (\w*NDArray|ndarray)"
    r"|mxnet\.(optimizer(\.optimizer|\.contrib)?|lr_scheduler) \w+"
    r"|(builtins|__builtin__) bytearray|_codecs encode|numpy dtype|numpy\._?core\.multiarray scalar"
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = re.compile(r"(SHORT_)?BIN(INT[12]?|FLOAT|UNICODE8?|BYTES8?|STRING)|LONG1|BYTEARRAY8")
_DEEPEST = 4  # A state is at most a tuple of tuples of arrays.
_WIDEST = 16


@dataclasses.dataclass(eq=False, repr=False)
class _Record:
    name: str
    arguments: tuple[Any, ...] = ()
    contents: Any = None


def _named(module: Any, name: Any, source: str) -> _Record:
    if not (type(module) is type(name) is str and _ALLOWED.fullmatch(f"{module} {name}")):
        shown = f"{module:.80}.{name:.80}" if type(module) is type(name) is str else "an object"
        raise MXNetError(
            f"{source} is a pickle that needs {shown}, and making that could run code. Only "
            "MXNet's own optimizers and schedulers load. Let the optimizer start afresh."
        )
    return _Record(name)


def _parse(data: bytes, source: str) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def last(count: int) -> list[Any]:
        start = len(stack) - count
        if start < 0 or count < 0:
            raise ValueError("its stack is empty")
        taken, stack[start:] = stack[start:], []
        return taken

    argument: Any
    for opcode, argument, _ in pickletools.genops(io.BytesIO(data)):
        name = opcode.name
        if name in _CONSTANTS or _LITERALS.fullmatch(name):
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name == "MARK":
            marks.append(len(stack))
        elif name.startswith("TUPLE"):
            stack.append(tuple(last(int(name[5:] or len(stack) - marks.pop()))))
        elif name in ("APPEND", "APPENDS"):
            items = last(1 if name == "APPEND" else len(stack) - marks.pop())
            list.extend(stack[-1], items)
        elif name in ("SETITEM", "SETITEMS"):
            items = last(2 if name == "SETITEM" else len(stack) - marks.pop())
            if not all(isinstance(key, PLAIN) for key in items[::2]):
                raise ValueError("a key is no number or string")
            dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            module, member = argument.split(" ") if argument else last(2)
            stack.append(_named(module, member, source))
        elif name in ("REDUCE", "NEWOBJ"):
            kind, arguments = last(2)
            stack.append(_Record(kind.name, arguments))
        elif name == "BUILD":
            record, record.contents = last(2)
            stack.append(record)
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it has the opcode {name}")
    (root,) = stack
    return root


def _number(node: Any) -> Any:
    """Return a NumPy scalar's record as a number, and anything else as it is."""
    if not (isinstance(node, _Record) and node.name == "scalar"):
        return node
    code = node.arguments[0].arguments[0]
    if not re.fullmatch("f[248]|[iu][1248]|b1", code):
        raise ValueError("a setting is no real number")
    return np.frombuffer(_bytes(node.arguments[1]), f"<{code}").item()


def _bytes(node: Any) -> bytes:
    for wrapper in ("bytearray", "encode"):
        if isinstance(node, _Record) and node.name == wrapper:
            node = node.arguments[0]
    if not isinstance(node, (str, bytes, bytearray)):
        raise ValueError("an array has no bytes")
    return node.encode("latin1") if isinstance(node, str) else bytes(node)


class _States:
    """Turns records into arrays. They may take no more bytes than the file has, shared or not."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def decode(self, node: Any, depth: int = 0) -> Any:
        self.budget -= 1
        if isinstance(node, PLAIN):
            return node
        if isinstance(node, (tuple, list)):
            if depth >= _DEEPEST or len(node) > _WIDEST or self.budget < 0:
                raise ValueError("a state has too many parts")
            return tuple(self.decode(part, depth + 1) for part in node)
        raw = _bytes(node.contents["handle"])
        self.budget -= len(raw)
        if self.budget < 0:
            raise ValueError("its arrays are larger than it is")
        # The handle is one array of an array file.
        (array,) = load_frombuffer(struct.pack("<3Q", 0x112, 0, 1) + raw + bytes(8))
        return array


def _shape_of(state: Any) -> Any:
    """Return the shape of a state's first array, or None."""
    if isinstance(state, tuple):
        return next(filter(None, map(_shape_of, state)), None)
    return getattr(state, "shape", None)


def read(data: bytes, source: str) -> dict[str, Any]:
    """Return the fields of a `Snapshot`. Its "optimizer" is empty if only states were saved."""
    try:
        root = _parse(data, source)
        table, optimizer = root if isinstance(root, tuple) else (root, _Record("", (), {}))
        decoder = _States(len(data))
        states = {index: decoder.decode(state) for index, state in table.items()}
        saved = {name: _number(value) for name, value in optimizer.contents.items()}
        counts = saved.get("_all_index_update_counts", {0: saved.get("_index_update_count", {})})
        scheduler = saved.get("lr_scheduler")
        # A weight's shape is not saved. Its state has that shape, except under GroupAdaGrad.
        shapes = {i: _shape_of(x) for i, x in states.items() if optimizer.name != "GroupAdaGrad"}
        if optimizer.name == "LBSGD":
            raise MXNetError(f"{source} is a pickle of MXNet's LBSGD, whose states do not fit ours")
        return {
            "optimizer": optimizer.name,
            "states": states,
            "made_for": {index: (shape, {}) for index, shape in shapes.items() if shape},
            "counts": {0: dict(counts.get(0, {}))} if optimizer.name else {},
            "settings": {name: x for name, x in saved.items() if isinstance(x, PLAIN)},
            "scheduler": "" if scheduler is None else scheduler.name,
            "scheduler_settings": {},  # MXNet's hold the rate so far, where ours hold the first.
            "from_mxnet": True,
        }
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise MXNetError(
            f"{source} is a pickle, but damaged or not of MXNet's optimizer states: {error!s:.200}"
        ) from None
