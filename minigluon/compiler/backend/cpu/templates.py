"""A plan of free sizes, compiled once. Each set of sizes only fills the blanks of its table.

The blanks are formulas: a kernel's arguments, offsets in the arena, the length of a loop. Library
calls are the exception. Their routines make many choices by size, and each would be a guard, so
those are chosen anew for each set of sizes: once for all the calls that are alike.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.backend.cpu import executable, library, memory, native
from minigluon.compiler.backend.cpu.native import Blank
from minigluon.compiler.codegen.cpu import kernels
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Operand, Plan
from minigluon.compiler.fuse.resizing import CallForm
from minigluon.compiler.ir import Value
from minigluon.compiler.sizes import (
    Example,
    Space,
    Values,
    evaluator,
    identity,
    in_example,
    is_free,
    mapped,
)


class _Routine(NamedTuple):
    form: CallForm
    source: str
    function: int
    args: list[int]


def _anywhere(operand: Operand) -> Operand:
    """A routine's arguments do not depend on where its operands start."""
    return operand._replace(buffer=0, access=operand.access._replace(offset=0))


def _prepared(form: CallForm) -> tuple[str, list[int]]:
    """Return a routine's source and args. It reads its operands, and not its node's inputs."""
    node = Value(form.op, (), form.result.shape, form.result.dtype, form.attrs)
    return library.prepare(LibraryCall(node, list(form.inputs), form.result, []))


class _TableTemplate:
    """The words of one table, with the templates of its loops' bodies."""

    def __init__(self, plan: Plan, calls: executable.Calls) -> None:
        self._bodies: list[_TableTemplate] = []

        def address_of(body: Plan) -> Any:
            self._bodies.append(_TableTemplate(body, calls))
            return Blank("body", len(self._bodies) - 1)

        self._functions = [function for function, _ in calls.values()]
        self._external = plan.inputs + len(plan.results)
        steps = executable.steps_of(plan, calls, address_of)
        words: list[Any] = native.lay_out(steps, self._external, plan.temporaries, plan.arena_bytes)
        places = [i for i, word in enumerate(words) if is_free(word) or type(word) is Blank]
        names = [words[i] if type(words[i]) is Blank else identity(words[i]) for i in places]
        contents = dict(zip(names, (words[i] for i in places)))
        formulas = [name for name, word in contents.items() if is_free(word)]
        self._blanks: list[Blank] = [word for word in contents.values() if not is_free(word)]
        self._evaluate = evaluator([contents[name] for name in formulas])
        numbers = {name: number for number, name in enumerate([*formulas, *self._blanks])}
        self._places = np.array(places, np.intp)
        self._numbers = np.array([numbers[name] for name in names], np.intp)
        for place in places:
            words[place] = 0
        self._words = np.array(words, np.int64)

    def at(self, values: Values, routines: list[_Routine]) -> native.Table:
        bodies = [body.at(values, routines) for body in self._bodies]
        contents, args = list(self._evaluate(values)), list[int]()
        for blank in self._blanks:
            kind, number = blank.kind, blank.number
            if kind == "body":
                contents.append(bodies[number].address)
            elif kind == "function":
                contents.append(routines[number].function)
            else:
                contents.append(len(self._words) + len(args))
                args += routines[number].args
        words = np.concatenate([self._words, np.array(args, np.int64)])
        words[self._places] = np.array(contents, np.int64)[self._numbers]
        held = [*bodies, self._functions, *(routine.function for routine in routines)]
        return native.Table(words, self._external, held)


class Template:
    """Make it in the example of its plan. It raises `compiler.CompileError`, and so does `at`."""

    def __init__(self, plan: Plan, space: Space, whole: bool) -> None:
        self._space, self._whole = space, whole
        written: dict[Hashable, tuple[str, list[int]]] = {}
        of_kernels: dict[int, tuple[str, list[int]]] = {}
        forms: dict[Hashable, tuple[int, CallForm]] = {}
        calls: dict[int, Any] = {}
        for step in plan.leaves:
            if isinstance(step, Kernel):
                if (name := identity(step.form)) not in written:
                    written[name] = kernels.generate(step)
                of_kernels[id(step)] = written[name]
            else:
                inputs, result = tuple(map(_anywhere, step.inputs)), _anywhere(step.result)
                form = CallForm.of(step)._replace(inputs=inputs, result=result)
                number, _ = forms.setdefault(identity(form), (len(forms), form))
                calls[id(step)] = Blank("function", number), Blank("args", number)
        types = {identity(kind): kind for kind in plan.results}  # Layers save hundreds alike.
        numbers = {name: number for number, name in enumerate(types)}
        self._results = [numbers[identity(kind)] for kind in plan.results]
        self._evaluate = evaluator(
            (list(types.values()), plan.work, [x for _, x in forms.values()])
        )
        # Compile the example's routines beside the kernels.
        routines = [_prepared(mapped(in_example, x)) for _, x in forms.values()]
        self._functions = executable.functions_of([x for x, _ in (*written.values(), *routines)])
        for key, (source, args) in of_kernels.items():
            calls[key] = self._functions[source], args
        self._table, self._complaints = _TableTemplate(plan, calls), executable.Complaints(plan)
        self._latest: list[_Routine | None] = [None] * len(forms)

    def at(self, values: Values) -> executable.Runner:
        types, work, forms = self._evaluate(values)
        of_types = [memory.allocator(*kind) for kind in types]
        allocators = [of_types[number] for number in self._results]
        routines = [self._routine(form, latest) for form, latest in zip(forms, self._latest)]
        self._latest = list(routines)

        def error_for(step: int, code: int) -> MXNetError:
            with Example(self._space, values):  # A message may name a size.
                return self._complaints.error(step, code)

        table = self._table.at(values, routines)
        return executable.Runner(table, error_for, allocators, work, self._whole)

    def _routine(self, form: CallForm, latest: _Routine | None) -> _Routine:
        if latest is not None and latest.form == form:
            return latest
        source, args = _prepared(form)
        if source not in self._functions:
            self._functions |= executable.functions_of([source])
        return _Routine(form, source, self._functions[source], args)
