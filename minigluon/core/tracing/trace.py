"""Running Python code on symbols, to record the operators that it calls.

This is the first step of `hybridize()`. While a trace is open, `dispatch.call` hands each operator
call to `Trace.apply`, which computes nothing. It adds a node to the graph, and returns a symbol
that knows the result's type:

>>> from minigluon import cpu, nd, sym
>>> from minigluon.base import float32
>>> from minigluon.core.tracing.active import tracing
>>> bias = nd.ones(3)
>>> trace = Trace([Type((2, 3), float32)], cpu(), sym.Symbol)
>>> (x,) = trace.arguments
>>> with tracing(trace):
...     y = nd.relu(x + bias)
>>> y
<Symbol relu0: float32[2, 3]>
>>> trace.nodes
[<Node _plus0>, <Node relu0>]

The array `bias` was captured: it is a further input, so a run sees its contents of that time. And
since the code read no shape, the same graph compiles for a batch of another size:

>>> trace.reads_types
False
>>> trace.outputs = [y._output]
>>> compiled = trace.compile([Type((5, 3), float32)])
>>> compiled.captured[0] is bias
True
>>> [str(value.type) for value in compiled.program.graph.inputs]
['float32[5, 3]', 'float32[3]']
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from minigluon.base import MXNetError, NeedsValues
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Type, Value
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.runtime.location import user_line
from minigluon.compiler.sizes import identity
from minigluon.context import Context
from minigluon.core import creation, dispatch, keys
from minigluon.core.dispatch import invoke
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.programs import ArrayProgram, TracedCall, program_of
from minigluon.core.tracing.bounds import distance
from minigluon.core.tracing.dependencies import dependencies_of
from minigluon.core.tracing.expansion import Expansion
from minigluon.core.tracing.graph import Node, Operands, Output, copied, ordered, place_on_tape
from minigluon.core.tracing.offsets import OffsetCheck, check_for
from minigluon.core.tracing.sharing import Sharing
from minigluon.core.tracing.tracer import Tracer, is_untyped, values_unknown
from minigluon.ops import precision
from minigluon.ops.registry import Operator, operator
from minigluon.ops.scope import Scope
from minigluon.ops.subscript import ARRAY

if TYPE_CHECKING:
    from minigluon.core.tracing.state.observer import Observer

# Pairs of what traced code gets for `F`, and what imperative code gets.
Namespaces = Sequence[tuple[ModuleType, ModuleType]]


@operator("_overwritten", elementwise=True)
def _overwritten(old: Value, new: Value) -> Value:
    """An array after a paused write. It has the `new` values, and its `old` place on the tape."""
    return ir.custom_gradient(new, [old], lambda grad, result, old: [grad])


class OpenBlock(NamedTuple):
    """A block whose code is being traced."""

    place: Any
    prefix: str
    takes_f: bool  # Whether it has a `hybrid_forward`.


class Compiled(NamedTuple):
    """A trace's program. It takes the arguments at `positions`, then the `captured` arrays.

    A number among those is the position of an array among the things that a call's guards find.

    It writes into its inputs at `written` while recording. After the trace's own results come their
    new contents, whose places on the tape they take. Those at `assigned`, recording or not, must
    share their memory with no other input.
    """

    program: ArrayProgram
    positions: list[int]
    captured: list[Any]
    written: list[int]
    assigned: list[int]
    offsets: OffsetCheck | None


class Trace:
    """The operator graph of one call. Arrays that the code reaches for become further inputs."""

    typed = True  # Whether its symbols have shapes and dtypes.

    def __init__(
        self,
        types: Sequence[Type],
        ctx: Context,
        symbol_type: type[Tracer],
        namespaces: Namespaces = (),
    ) -> None:
        self.ctx, self.symbol_type, self.namespaces = ctx, symbol_type, namespaces
        self.expansion = Expansion()
        self.reads_types = False  # If the code never looked, the graph serves all shapes.
        self.reads_sizes = False  # If it saw only dtypes and ranks, an export has free sizes.
        self.free_axes: list[tuple[int, int]] = []  # Those that an export has free all the same.
        self.stale = False
        self.passed_for_arrays = False  # Whether `isinstance` took a symbol for an array.
        self.blocks: list[OpenBlock] = []
        self.loop: object = None  # Stands for the loop whose body is being traced, if any.
        self.observer: Observer | None = None  # Of its Python state, while the code runs.
        self.outputs: list[Output] = []
        self.kept: list[Output] = []  # Further results, which the code stored in Python state.
        self.has_drawn = False  # Whether it drew from Python's or NumPy's generator.
        self.replaced: list[Node] = []  # The captured arrays that it stored others in place of.
        self.nodes: list[Node] = []  # The calls so far, but for those in finished bodies.
        self.tape: Any = None  # Its `TracedTape`, while code is traced in order to be run.
        self.freed: set[Node] = set()  # The calls that a backward pass has made constants of.
        self.numbers: set[Output] = set()  # The results that imperative code has as Python numbers.
        self.loop_depth = 0  # How many bodies of loops and branches are open.
        self.open_maps: list[Node] = []  # The call that gave the examples of each open vmap.
        self.follows_pauses = modes.recording  # Whether calls that are not recorded are marked so.
        self._names: Counter[str] = Counter()
        self._inputs: dict[Node, Tracer] = {}
        self._captured: dict[int, tuple[Any, Tracer]] = {}
        self.captured_by_node: dict[Node, NDArray] = {}
        self._written: set[Node] = set()  # The calls whose results were written while recording.
        self._local: dict[int, NDArray] = {}
        self._sharing = Sharing()
        self.arguments = [self._input(f"data{i}", kind) for i, kind in enumerate(types)]

    def symbol(self, outputs: Output | Sequence[Output]) -> Tracer:
        """Return a new symbol for what one of this trace's nodes gives."""
        return self.symbol_type(outputs, self if self.typed else None)

    def _input(self, name: str, kind: Type) -> Tracer:
        node = Node(name)
        self.expansion.add_input(node, kind)
        self._inputs[node] = self.symbol(Output(node, 0))
        return self._inputs[node]

    def symbol_for(self, array: Array, name: str | None = None) -> Tracer:
        """Return the symbol that stands for `array` in this trace, in order to read it."""
        return self._sharing.current(self._symbol_for(array, name))

    def refuse(self, reason: str) -> None:
        """If this trace is to be run, give it up, so that its block runs imperatively."""
        if self.observer is not None:
            self.observer.refuse(reason)

    def note_view(self, view: Tracer, base: Array) -> None:
        """Note that, imperatively, `view` would have all the memory of `base`."""
        if self.typed:
            self._sharing.note_view(view, self._symbol_for(base))

    def symbol_like(self, array: Array, other: Tracer) -> Tracer:
        """Do as `symbol_for`, for an array that has the type of `other` in every call."""
        return self._sharing.current(self._symbol_for(array, kind=other._type))

    def _symbol_for(
        self, array: Array, name: str | None = None, kind: Type | None = None
    ) -> Tracer:
        if isinstance(array, NDArray):
            if id(array) not in self._captured:
                if array.stype != "default":
                    self.refuse(f"it uses a {array.stype} array, which a graph would make dense")
                name = name or f"array{len(self._captured)}"
                dispatch.common_context(self._path(), {"the input": self.ctx, name: array._ctx})
                symbol = self._input(name, kind or array._type)
                self._captured[id(array)] = array, symbol
                self.captured_by_node[symbol._output.node] = array
            return self._captured[id(array)][1]
        if isinstance(array, Tracer) and array._output not in self.expansion.values:
            array = self._adopted(array)
        if is_untyped(array):
            raise MXNetError(
                f"{self._path()}: {array!r} has no shape, so it cannot join a hybridized call on "
                "arrays. Wrap its graph in a gluon.SymbolBlock."
            )
        if not isinstance(array, Tracer) or array._output not in self.expansion.values:
            raise MXNetError(
                f"{self._path()}: a symbol is left over from an earlier trace, or from the body of "
                "a loop or branch. Return values, rather than keeping them in an attribute."
            )
        return array

    def _adopted(self, symbol: Tracer) -> Tracer:
        """Repeat the calls behind a symbol from elsewhere, if it depends on no input.

        Blocks keep such constants in attributes, and one block is traced several times.
        """
        nodes = ordered(symbol._heads)
        if any(node.op is None or node.bodies for node in nodes):
            return symbol
        twins = copied(nodes, {})
        for node in nodes:
            twin = twins[Output(node, 0)].node
            twin.training, twin.policy = modes.training, precision.current.policy
            self.expansion.add(twin)
            self.nodes.append(twin)
        return self.symbol(twins[symbol._output])

    def made_here(self, array: NDArray) -> None:
        """Note an array that the traced code created: each run starts from the same contents."""
        self._local[id(array)] = array

    def is_made_here(self, array: Array) -> bool:
        return id(array) in self._local

    def release(self, positions: Mapping[int, int]) -> None:
        """Hold captured arrays no longer, but their `positions`, by id. See `Compiled`."""
        for key, (_, symbol) in self._captured.items():
            if key in positions and key not in self._local:
                self._captured[key] = positions[key], symbol
        self.captured_by_node = {}

    def is_readable(self, array: Array) -> bool:
        """Tell whether `array` has values, and the same ones in every run."""
        symbol = self._captured.get(id(array), (None, None))[1]
        return id(array) in self._local and (symbol is None or not symbol._output.node.op)

    def check_readable(self, array: NDArray) -> None:
        """Refuse to read values that could differ in a later run."""
        if not self.is_readable(array):
            raise values_unknown(f"an NDArray, {array._type},")

    def length_of(self, part: slice) -> int:
        """Return the length of a slice whose bounds are arrays, if that is the same in each run."""
        length = None
        if isinstance(part.start, Array) and isinstance(part.stop, Array):
            start, stop = self.symbol_for(part.start), self.symbol_for(part.stop)
            is_plain = part.step is None or (type(part.step) is int and part.step == 1)
            if is_plain and start._peek().dtype.itemsize >= 4:  # A narrow sum may wrap.
                length = distance(start._output, stop._output)
        if length is None or length < 0:
            raise NeedsValues(
                "{}:{} takes a slice whose length depends on values. Write its bounds as "
                "`i : i + length`, with the same array `i` in both, or use dynamic_slice.".format(
                    *user_line()
                )
            )
        return length

    def note_sizes_read(self, output: Output) -> None:
        """Note that the code saw the sizes of `output`. Only a captured array's never vary."""
        self.reads_sizes |= output.node not in self.captured_by_node

    @property
    def argument_nodes(self) -> list[Node]:
        """The inputs that stand for the call's own arrays, whatever was written into those."""
        return list(self._inputs)[: len(self.arguments)]

    @property
    def input_nodes(self) -> list[Node]:
        return list(self._inputs)

    @property
    def in_body(self) -> bool:
        """Whether the code that is being traced may run any number of times in one call."""
        return bool(self.loop_depth or self.open_maps)

    def check_not_shared(self, symbol: Tracer) -> None:
        """Refuse to change an array that all the examples of an open vmap see."""
        if not self.open_maps:
            return
        if symbol._output.node not in self.nodes[self.nodes.index(self.open_maps[-1]) :]:
            self.refuse("a function under vmap changes an array from outside it")

    def follow_pauses(self) -> None:
        """From now on, keep gradients out of what is not recorded, as all was so far."""
        if self.follows_pauses:
            return
        if self.loop_depth:
            self.refuse("it starts recording in the body of a loop or a branch")
        self.follows_pauses = True
        for node in self.nodes:
            node.paused = True
        if self.nodes:
            self.expansion = self._replay([symbol._peek() for symbol in self._inputs.values()])
        for node, symbol in self._inputs.items():
            if symbol._output.node is not node:
                old = self.symbol(Output(node, 0))
                symbol._output = invoke("_overwritten", old, self.symbol(symbol._output))._output

    @contextlib.contextmanager
    def apart(self, repeats: bool = False, runs_once: bool = False) -> Iterator[list[Node]]:
        """Trace the body of a loop, which `repeats`, of a branch, or one that just `runs_once`.

        The calls in the `with` block go into the list that this yields, and not into `nodes`.
        """
        first, scope, loop = len(self.nodes), self.expansion.scope, self.loop
        self.expansion.scope = Scope(scope.training, scope.finite)
        if repeats:
            self.loop = object()
        calls: list[Node] = []
        self.loop_depth += 1
        try:
            if self.observer is None or runs_once:
                yield calls
            else:
                with self.observer.without_writes():
                    yield calls
        finally:
            self.loop_depth -= 1
            calls += self.nodes[first:]
            del self.nodes[first:]
            self.expansion.scope, self.loop = scope, loop
        if not {symbol._output.node for symbol in self._inputs.values()}.isdisjoint(calls):
            raise MXNetError(
                "a control-flow body may not write into outer arrays; return new states"
            )

    def _name_for(
        self, op: Operator, operands: Operands, name: str | None, spelling: str | None = None
    ) -> str:
        """Name a node as MXNet does: the block's prefix, then `name` or a numbered stem."""
        prefix = self.blocks[-1].prefix if self.blocks else ""
        if name is not None and not isinstance(name, str):
            raise MXNetError(f"{op.name}: name must be a string, got {name!r:.100}")
        if name:
            return prefix + name
        stem = prefix + op.name_stem(operands, spelling)
        self._names[stem] += 1
        return f"{stem}{self._names[stem] - 1}"

    def _path(self) -> str:
        return str(self.blocks[-1].place) if self.blocks else ""

    def apply(
        self,
        op: Operator,
        arguments: dict[str, Any],
        attributes: dict[str, Any],
        ctx: Context | None,
        out: Any,
        name: str | None,
    ) -> Any:
        """Record one call, and return its symbol or symbols."""
        self.check_may_call()
        if ctx is not None:
            dispatch.common_context(op.name, {"the block's input": self.ctx}, ctx)
        operands = {key: self._operand(op, key, x) for key, x in arguments.items()}
        node = Node(
            self._name_for(op, operands, name),
            op,
            operands,
            attributes,
            Origin(op.name, self._path(), *user_line(), len(self.nodes)),
            modes.training,
            paused=self.follows_pauses and not modes.recording and op.function is not _overwritten,
        )
        result = self.expansion.add(node)
        self.nodes.append(node)
        symbols = [self.symbol(x) for x in ([result] if isinstance(result, Output) else result)]
        if op.mask == "indexes" and ARRAY not in attributes["key"]:
            base = next(iter(arguments.values()))
            self._sharing.note_view(symbols[0], self._symbol_for(base), attributes["key"])
        if out is None:
            return symbols[0] if isinstance(result, Output) else symbols
        targets = list(out) if isinstance(out, list | tuple) else [out]
        reads_sizes = self.reads_sizes  # The check leaves no size in the graph.
        dispatch.check_out(op.name, targets, [symbol._type for symbol in symbols])
        self.reads_sizes = reads_sizes
        for target, symbol in zip(targets, symbols):
            self.write(target, symbol.astype(target.dtype, copy=False), modes.recording)
        return out

    def _operand(self, op: Operator, key: str, argument: Array | float) -> Output | float:
        if isinstance(argument, Array):
            output = self.symbol_for(argument)._output
            if self.freed and not op.detaches and place_on_tape(output).node in self.freed:
                return invoke("np._detach", argument)._output
            return output
        dispatch.check_number(op, key, argument)
        return argument

    def check_may_call(self) -> None:
        """Get ready for an operator call, or give the trace up if none can be replayed here."""
        if modes.recording and self.tape is not None:
            self.follow_pauses()
        if self.observer is not None and (function := self.observer.memoized_caller()):
            # Its cache would keep symbols. An imperative call fills it, for the next trace to read.
            self.stale = True
            self.refuse(f"it fills the cache of {function}")

    def write(self, array: Array, contents: Tracer, recording: bool) -> None:
        """Make `array` stand for `contents`, which has its type, from now on."""
        target = self._symbol_for(array)
        self.check_not_shared(target)
        if self.open_maps and target._output.node is self.open_maps[-1]:
            self.refuse("a function under vmap writes into its example")
        if recording:
            self._written.add(contents._output.node)
        elif self.follows_pauses:
            contents = invoke("_overwritten", target, contents)
            if target._output.node in self._written:
                self._written.add(contents._output.node)
        target._output = contents._output
        self._sharing.note_write(
            target, lambda view, new: self.write(view.base, new, recording and not view.detaches)
        )

    def assign(self, target: Array, key: Any, value: Any) -> None:
        """Record `target[key] = value`."""
        if not isinstance(value, Array):
            value = creation.array(value, self.ctx, target.dtype)
        is_whole = key is Ellipsis or (isinstance(key, slice) and key == slice(None))
        if is_whole and len(value._peek().shape) <= len(target._peek().shape):
            shape, dtype = target._type  # Unlike `_assign_part`, this has a form in MXNet's files.
            invoke("broadcast_to", value.astype(dtype), shape=shape, out=target)
            return
        items, indices = keys.parse(... if is_whole else key, target)
        contents = invoke("_assign_part", target, value, *indices, key=items)
        self.write(target, contents, modes.recording)

    def overwritten(self) -> list[Node]:
        """Return the inputs of the captured arrays that the code assigns to, beyond its own."""
        return [
            node
            for node, array in self.captured_by_node.items()
            if self._inputs[node]._output.node is not node and id(array) not in self._local
        ]

    def has_written(self, array: Array) -> bool:
        """Tell whether the code has written into an array from outside."""
        return self._symbol_for(array)._output.node.op is not None

    def has_recorded_writes(self) -> bool:
        """Tell whether the code has written into an array from outside while recording."""
        made_here = {x for x, array in self.captured_by_node.items() if id(array) in self._local}
        outer = (symbol for node, symbol in self._inputs.items() if node not in made_here)
        return any(symbol._output.node in self._written for symbol in outer)

    def compile(self, types: Sequence[Type]) -> Compiled:
        """Return the program for arguments of `types`."""
        expansion = self.expansion
        inputs = [expansion.values[Output(node, 0)] for node in self._inputs]
        if identity(tuple(value.type for value in inputs[: len(types)])) != identity(tuple(types)):
            expansion = self._replay([*types, *(value.type for value in inputs[len(types) :])])
            inputs = [expansion.values[Output(node, 0)] for node in self._inputs]
        if self.follows_pauses and (aliases := self._aliased_results(expansion)):
            expansion = self._replay([value.type for value in inputs], aliases)
            inputs = [expansion.values[Output(node, 0)] for node in self._inputs]
        scope = expansion.scope
        captured = [array for array, _ in self._captured.values()]

        # An input whose symbol now stands for an operator's result was assigned to.
        assigned, written, results = set(), [], [*self.outputs, *self.kept]
        for value, symbol, array in zip(inputs, self._inputs.values(), [*types, *captured]):
            if id(array) not in self._local and symbol._output.node.op is not None:
                scope.updates[value] = ir.stop_gradient(expansion.values[symbol._output])
                assigned.add(value)
                if symbol._output.node in self._written:
                    written.append(value)
                    results.append(symbol._output)
        outputs = [scope.latest(expansion.values[result]) for result in results]
        skippable = list(scope.runs) if self.follows_pauses else []
        if skippable:  # A last result tells the tape which branches ran.
            outputs.append(ir.concatenate(list(scope.runs.values()), 0))

        # An input that nothing needs stays off the tape, as it would imperatively.
        needed = {*ancestors([*outputs, *scope.updates.values()]), *scope.updates}
        reached = self._inputs.keys() & ordered(results)
        needed.update(expansion.values[Output(node, 0)] for node in reached)
        used = [i for i, value in enumerate(inputs) if value in needed]
        nodes, position = list(self._inputs), {inputs[i]: at for at, i in enumerate(used)}
        starts = [Output(nodes[i], 0) for i in used]
        dependencies = dependencies_of(starts, results, skippable) if self.follows_pauses else None
        positions = [i for i in used if i < len(types)]
        captured = [captured[i - len(types)] for i in used if i >= len(types)]
        parameters = []
        if not self.follows_pauses:  # What no guard has to find is the same array in each call.
            parameters = [i for i, x in enumerate(captured, len(positions)) if type(x) is not int]
        program = program_of(
            list(position), outputs, scope, self.ctx, False, dependencies, parameters
        )
        program.made_from = TracedCall(starts, results)
        return Compiled(
            program,
            positions,
            captured,
            [position[value] for value in written],
            [at for at in program.updates if inputs[used[at]] in assigned],
            check_for(program),
        )

    def _aliased_results(self, expansion: Expansion) -> set[Output]:
        """Return the results that feed others, and share their value with an argument of theirs.

        `autograd.grad` may ask for the gradient of one, which is not that of the argument.
        """
        aliases = set(filter(expansion.is_alias, [*self.outputs, *self.kept]))
        return aliases and aliases & {x for node in self.nodes for x in node.inputs.values()}

    def expand_for(self, types: Sequence[Type]) -> None:
        """Give the trace the values that it has for arguments of `types`."""
        inputs = [self.expansion.values[Output(node, 0)].type for node in self._inputs]
        self.expansion = self._replay([*types, *inputs[len(types) :]])

    def _replay(self, types: Sequence[Type], copied: Container[Output] = ()) -> Expansion:
        """Expand the graph again for other types, without running the Python code."""
        expansion = Expansion(copied)
        for node, kind in zip(self._inputs, types):
            expansion.add_input(node, kind)
        for node in self.nodes:
            expansion.add(node)
        return expansion
