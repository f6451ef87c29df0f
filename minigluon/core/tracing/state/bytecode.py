"""The names that a function's code mentions. Python has no way to report a read of a variable."""

from __future__ import annotations

import bisect
import dis
import enum
import functools
from types import CodeType, FrameType

_GLOBAL_ACCESSES = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLASSDEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_WRITES = tuple(
    f"{verb}_{what}" for verb in ("STORE", "DELETE") for what in ("GLOBAL", "DEREF", "ATTR")
)
_CALLS = ("PRECALL", "CALL", "CALL_FUNCTION", "CALL_METHOD")  # By the version of Python.
_TURNS = ("RAISE_VARARGS", "RETURN", "YIELD", "STORE")  # Where an expression's value ends up.
# These tell a free number from a plain one, and leave no guard. C code such as `json` rejects it.
_TYPE_TESTS = {
    "type": "calls type()",
    "TypeError": "catches TypeError",
    "Exception": "catches Exception",
}
_GENERATOR_MAKERS = (
    "default_rng", "RandomState", "Random", "SystemRandom", "SeedSequence",
    "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64",
)  # fmt: skip


class Use(enum.IntEnum):
    """How much of a container or a NumPy array matters to the code that loads it."""

    APPEND = 0  # As in `seen.append(x)`: nothing.
    SIZE = 1  # As in `len(words)` or `data.shape`.
    WHOLE = 2


class Names:
    """What `code` and the functions nested in it mention, in any branch.

    >>> def forward(x):
    ...     seen.append(x)
    ...     return x * len(settings.words)
    >>> names = Names(forward.__code__)
    >>> [use.name for use in (names.variables["seen"], names.attributes["words"])]
    ['APPEND', 'SIZE']
    """

    def __init__(self, code: CodeType) -> None:
        self.globals: set[str] = set()
        self.variables: dict[str, Use] = {}
        self.attributes: dict[str, Use] = {}  # With strings, which `getattr` may be given.
        self.strings: set[str] = set()
        self.written: set[str] = set()
        self.imported: set[str] = set()
        self.makes_unseeded_generator = False
        self.type_test = ""  # One of the `_TYPE_TESTS`, if it has any.
        waiting = [code]
        for each in waiting:  # It grows as it is read.
            waiting += [x for x in each.co_consts if isinstance(x, CodeType)]
            instructions = _instructions(each)
            for position in range(len(instructions) - 1):
                self._add(instructions, position)

    def _add(self, instructions: list[dis.Instruction], position: int) -> None:
        instruction, following = instructions[position : position + 2]
        op, name = instruction.opname, instruction.argval
        if not isinstance(name, str) or not name.replace(".", "_").isidentifier():
            return
        use = _use(instructions, position)
        if op in _GLOBAL_ACCESSES:
            self.globals.add(name)
        if op in _VARIABLE_LOADS:
            self.variables[name] = max(use, self.variables.get(name, use))
        if op in (*_ATTRIBUTE_LOADS, "STORE_ATTR", "DELETE_ATTR", "LOAD_CONST"):
            self.attributes[name] = max(use, self.attributes.get(name, use))
        if op == "LOAD_CONST":
            self.strings.add(name)
        if op in _WRITES:
            self.written.add(name)
        if op == "IMPORT_NAME":
            self.imported.add(name)
        is_loaded = op in (*_VARIABLE_LOADS, *_ATTRIBUTE_LOADS) and op != "IMPORT_FROM"
        if name in _GENERATOR_MAKERS and is_loaded and _may_lack_a_seed(following):
            self.makes_unseeded_generator = True
        is_test = op == "LOAD_GLOBAL" and name in _TYPE_TESTS
        if is_test and not _is_harmless(instructions[position + 1 :]):
            self.type_test = _TYPE_TESTS[name]


names_in = functools.lru_cache(maxsize=1024)(Names)


def use_in(frame: FrameType, name: str) -> Use:
    """Return what `frame` is going to do with the attribute `name`, which it is loading."""
    offsets, partial = _partial_uses(frame.f_code)
    return partial.get((bisect.bisect_right(offsets, frame.f_lasti) - 1, name), Use.WHOLE)


@functools.lru_cache(maxsize=1024)
def _partial_uses(code: CodeType) -> tuple[list[int], dict[tuple[int, str], Use]]:
    if {"append", "extend", "len", "shape", "dtype", "ndim"}.isdisjoint(code.co_names):
        return [], {}
    instructions = _instructions(code)
    uses = {
        (position, instruction.argval): _use(instructions, position)
        for position, instruction in enumerate(instructions[:-1])
        if instruction.opname in _ATTRIBUTE_LOADS
    }
    return [instruction.offset for instruction in instructions], uses


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [x for x in dis.get_instructions(code) if x.opname not in ("EXTENDED_ARG", "PUSH_NULL")]


def _may_lack_a_seed(following: dis.Instruction) -> bool:
    """Judge a generator's maker by the instruction that follows its name.

    `default_rng()` has no seed, and `default_rng(self.seed)` may be given None.
    """
    if following.opname in _CALLS:
        return following.arg == 0  # Else it is an argument itself, as of `isinstance`.
    if following.opname == "LOAD_CONST":
        return following.argval is None
    return following.opname.startswith(("LOAD_FAST", *_VARIABLE_LOADS))


def _is_harmless(following: list[dis.Instruction]) -> bool:
    """Judge a name by what follows: is it that of `type(self)`, or part of a `raise`?"""
    if following[0].argval == "self" and following[1].opname in _CALLS:
        return True
    for instruction in following:
        if instruction.opname.startswith(_TURNS) or "JUMP" in instruction.opname:
            return instruction.opname == "RAISE_VARARGS"
    return False


def _use(instructions: list[dis.Instruction], position: int) -> Use:
    following = instructions[position + 1]
    if following.opname in _ATTRIBUTE_LOADS and following.argval in ("append", "extend"):
        return Use.APPEND
    if following.opname in _ATTRIBUTE_LOADS and following.argval in ("shape", "dtype", "ndim"):
        return Use.SIZE
    if following.opname in _CALLS and following.arg == 1:
        while instructions[position].opname == "LOAD_ATTR":  # Back to the `a` of `len(a.b.c)`.
            position -= 1
        function = instructions[position - 1]
        if function.opname == "LOAD_GLOBAL" and function.argval == "len":
            return Use.SIZE
    return Use.WHOLE
