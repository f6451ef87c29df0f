"""`Executor`: a graph together with the arrays that it reads and writes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import FLOATS, MXNetTypeError, MXNetValueError, Shape
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir.host import calls_in
from minigluon.context import Context
from minigluon.core import recording
from minigluon.core.backward import entries_behind, walk
from minigluon.core.internals import buffer_of, is_numpy, place_of, type_of
from minigluon.core.ndarray import NDArray
from minigluon.core.programs import ArrayProgram
from minigluon.core.tape import Leaf, before_write, stop_guarding
from minigluon.core.tracing.active import untraced
from minigluon.core.tracing.compiled import TraceCache
from minigluon.core.tracing.graph import Node, Output, is_open_filler, ordered
from minigluon.core.tracing.inference.shapes import infer_shapes
from minigluon.core.tracing.replay import replay
from minigluon.core.tracing.tracer import Tracer
from minigluon.ops import precision
from minigluon.support.cache import cached_property
from minigluon.symbol.executors.bound_arrays import in_modes, write, zeros
from minigluon.symbol.executors.resizing import new_shapes, resized
from minigluon.symbol.queries import GraphQueries

__all__ = ["Executor"]


class _Compiled(NamedTuple):
    program: ArrayProgram
    positions: list[int]  # Of its inputs among the arguments and states, then the constants.
    constants: list[NDArray]
    saves: bool  # Whether a forward pass is recorded, rather than repeated for `backward`.


class Executor:
    """Runs a symbol as fused kernels, on arrays that stay bound to it.

    `Symbol.bind` and `simple_bind` make one. Each `forward` reads `arg_arrays` and overwrites
    `outputs`, and each `backward` writes or adds to `grad_arrays`.

    >>> from minigluon import cpu, nd, sym
    >>> executor = sym.square(sym.var("x")).simple_bind(cpu(), x=(2,))
    >>> executor.forward(is_train=True, x=nd.array([1, 3]))[0].asnumpy().tolist()
    [1.0, 9.0]
    >>> executor.backward(nd.ones(2))
    >>> executor.grad_dict["x"].asnumpy().tolist()
    [2.0, 6.0]
    """

    def __init__(
        self,
        symbol: GraphQueries,
        ctx: Context,
        args: list[NDArray],
        grads: list[NDArray | None],
        requests: list[str],
        states: list[NDArray],
    ) -> None:
        self._symbol, self._ctx, self._requests = symbol, ctx, requests
        self.arg_arrays, self.aux_arrays = args, states
        self.grad_arrays: list[Any] = grads
        arguments, auxiliary = symbol._variables()
        self._nodes, self._variables = ordered(symbol._heads), [*arguments, *auxiliary]
        self._arrays = [*args, *states]
        # Variables with one name, one array and one gradient are one input.
        firsts: dict[tuple[str, int, int], int] = {}
        self._places = [
            firsts.setdefault((node.name, id(array), id(grad)), at)
            for at, (node, array, grad) in enumerate(
                zip_longest(self._variables, self._arrays, grads)
            )
        ]
        self._targets = {
            at: grad
            for at, grad in enumerate(grads)
            if grad is not None and requests[at] != "null" and self._places[at] == at
        }
        self._policy = precision.current.policy
        self._sizes = self._filler_shapes()
        self._programs: dict[bool, _Compiled] = {}
        self._watched: list[tuple[str, Output]] = []
        self._monitor_callback: Callable[[str, NDArray], Any] | None = None
        self._training = False
        self._has_run = False
        self._recorded: list[NDArray] | None = None  # The last pass's outputs, if it was recorded.
        self._ones: dict[int, NDArray] = {}
        outputs = self._first_outputs()
        self.outputs = [x.as_np_ndarray() for x in outputs] if is_numpy(symbol) else outputs

    @cached_property
    def _leaves(self) -> dict[int, Leaf]:
        """The tape writes a gradient into its array if that is plain, and else into a spare one."""
        owners = Counter(map(_owner, [*self._arrays, *self._targets.values()]))
        leaves = {}
        for at, grad in self._targets.items():
            kind = type_of(self._arrays[at])
            is_direct = owners[_owner(grad)] == 1 and self._is_plain(grad)
            adds = is_direct and self._requests[at] == "add"
            target = grad if is_direct else zeros(*kind, self._ctx)
            leaves[at] = Leaf(target, adds, kind.dtype in FLOATS)
        return leaves

    def _first_outputs(self) -> list[NDArray]:
        results = self._compiled(bool(self._targets)).program.graph.outputs
        return [zeros(*result.type, self._ctx) for result in results[: len(self._symbol._heads)]]

    # The arrays by name

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        return _named(self._variables, self.arg_arrays)

    @property
    def grad_dict(self) -> dict[str, Any]:
        """Each argument's gradient, or None if it has none."""
        return _named(self._variables, self.grad_arrays)

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        return _named(self._variables[len(self.arg_arrays) :], self.aux_arrays)

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return _named(self._symbol._heads, self.outputs)

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy arrays into the arguments and states of their names: all of them, or none."""
        copies = []
        for given, own, kind in (
            (arg_params, self.arg_dict, "argument"),
            (aux_params or {}, self.aux_dict, "auxiliary state"),
        ):
            for name, array in given.items():
                if name in own:
                    copies.append(_checked_copy("copy_params_from", name, array, own[name]))
                elif not allow_extra_params:
                    raise MXNetValueError(
                        f"copy_params_from: the graph has no {kind} {name!r}. "
                        "Pass allow_extra_params=True to skip such arrays."
                    )
        for source, target in copies:
            write(target, source)

    # Running

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy `kwargs` into the arguments of those names, and compute and return `outputs`."""
        own = self.arg_dict if kwargs else {}
        if unknown := sorted(kwargs.keys() - own.keys()):
            raise MXNetTypeError(f"forward: the graph has no argument {unknown[0]!r}")
        for source, target in [_checked_copy("forward", n, x, own[n]) for n, x in kwargs.items()]:
            write(target, source)
        self._training = bool(is_train)
        watched = self._forward()
        if self._monitor_callback is not None:
            for (name, _), array in zip(self._watched, watched):
                self._monitor_callback(name, array)
        return self.outputs

    def _forward(self) -> list[NDArray]:
        """Fill `outputs`, and return the values that are watched."""
        into = [buffer_of(output) for output in self.outputs]
        self._recorded, self._has_run = None, True
        before_write(*into)
        return self._run(self._compiled(self._training).saves, into)[len(into) :]

    def _run(self, records: bool, into: list[Buffer]) -> list[NDArray]:
        """Run the program, with memory given for its first results."""
        program, positions, constants, _ = self._compiled(self._training)
        arrays, leaves = [self._arrays[at] for at in positions], self._leaves if records else {}
        inputs = [
            NDArray(self._memory_of(array), self._ctx, leaves.get(at))
            for at, array in zip(positions, arrays)
        ]
        others = [None] * (program.results - len(into))
        with in_modes(recording=records):
            results = recording.run(program, inputs + constants, [*into, *others])
        for at in program.updates:
            if buffer_of(inputs[at]) is not buffer_of(arrays[at]):
                write(arrays[at], inputs[at])
        if records:
            self._keep(results[: len(self.outputs)])
        return results

    def _keep(self, outputs: list[NDArray]) -> None:
        """Keep a recorded pass for `backward`. A later write must not cost a copy of a weight."""
        self._recorded = outputs
        stop_guarding(entries_behind([x for x in outputs if place_of(x) is not None]))

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients of the last forward pass, in that pass's mode.

        `out_grads` has the gradients of the outputs: one array, a list, or a dict by name. Those
        that are left out are ones, which is what a loss output such as `SoftmaxOutput` needs.
        """
        heads = self._heads(out_grads)
        if self._targets:
            self._backward(heads)

    def _backward(self, heads: list[NDArray]) -> None:
        if not self._has_run:
            self._forward()
        if self._recorded is None:
            self._run(True, [])
        for leaf in self._leaves.values():
            leaf.fresh = False
        self._walk(heads)
        for at, leaf in self._leaves.items():
            grad, adds = self._targets[at], self._requests[at] == "add"
            if not leaf.fresh and not adds:
                write(grad, 0)
            elif leaf.fresh and leaf.grad is not grad:
                with in_modes():
                    result = leaf.grad.as_in_context(grad.context)
                    write(grad, grad + result if adds else result)

    def _walk(self, heads: list[NDArray]) -> None:
        """Pass `heads` back through the recorded pass, which stays for another time."""
        pairs = [pair for pair in zip(self._recorded or (), heads) if place_of(pair[0]) is not None]
        walk([output for output, _ in pairs], [head for _, head in pairs], True, self._training)

    def _heads(self, out_grads: Any) -> list[NDArray]:
        if isinstance(out_grads, Mapping):
            names = self._symbol.list_outputs()
            if unknown := sorted(out_grads.keys() - set(names)):
                raise MXNetValueError(f"backward: there is no output {unknown[0]!r} in {names}")
            out_grads = [out_grads.get(name) for name in names]
        elif not isinstance(out_grads, list | tuple):
            out_grads = [out_grads]
        if any(grad is not None for grad in out_grads[len(self.outputs) :]):
            raise MXNetValueError(
                f"backward: got {len(out_grads)} out_grads for {len(self.outputs)} outputs"
            )
        heads = []
        for at, output in enumerate(self.outputs):
            grad = out_grads[at] if at < len(out_grads) else None
            if grad is None:
                if at not in self._ones:
                    self._ones[at] = zeros(output.shape, type_of(output).dtype, self._ctx)
                    write(self._ones[at], 1)
                grad = self._ones[at]
            elif not isinstance(grad, NDArray):
                raise MXNetTypeError(
                    f"backward: out_grads must be NDArrays, got {type(grad).__name__}"
                )
            elif grad.shape != output.shape:
                raise MXNetValueError(
                    f"backward: out_grads[{at}] must have its output's shape, {output.shape}, "
                    f"got {grad.shape}"
                )
            if buffer_of(grad).dtype != buffer_of(output).dtype:
                grad = grad.astype(output.dtype)
            heads.append(grad.as_in_context(self._ctx))
        return heads

    def _is_plain(self, array: NDArray) -> bool:
        return (
            array.stype == "default"
            and array.ctx is self._ctx
            and buffer_of(array).flags.c_contiguous
        )

    def _memory_of(self, array: NDArray) -> Buffer:
        data = buffer_of(array)
        return data if array.ctx is self._ctx else self._ctx.device.copy_of(data)

    # Compiling

    def _filler_shapes(self) -> dict[Node, Shape]:
        fillers = [node for node in self._nodes if is_open_filler(node)]
        if not fillers:
            return {}
        arrays = {node.name: array for node, array in zip(self._variables, self._arrays)}
        shapes = infer_shapes(
            self._nodes,
            {name: array.shape for name, array in arrays.items()},
            {name: np.dtype(array.dtype) for name, array in arrays.items()},
        )
        return {node: shapes.get(Output(node, 0), node.attributes["shape"]) for node in fillers}

    def _compiled(self, training: bool) -> _Compiled:
        if training not in self._programs:
            self._programs[training] = self._compile(training)
        return self._programs[training]

    def _compile(self, training: bool) -> _Compiled:
        def graph(*symbols: Tracer) -> list[Tracer]:
            inputs = {Output(x, 0): symbols[at] for x, at in zip(self._variables, self._places)}
            values = replay(self._nodes, inputs, self._sizes)
            return [values[x] for x in (*self._symbol._heads, *(x for _, x in self._watched))]

        stand_ins = [NDArray(self._memory_of(array), self._ctx) for array in self._arrays]
        with untraced(), in_modes(training), precision.following(self._policy), self._ctx:
            program, inputs = TraceCache().prepare("bind", graph, stand_ins, {})
        places = {id(array): at for at, array in enumerate(stand_ins)}
        positions = [places[id(array)] for array in inputs if id(array) in places]
        # A pass with effects cannot be repeated. `Custom` has them.
        has_effects = any(call.effect for call in calls_in(program.graph.nodes))
        runs_once = has_effects or program.draws or program.updates
        saves = bool(self._targets and (training or runs_once))
        return _Compiled(program, positions, inputs[len(positions) :], saves)

    # Looking inside

    def set_monitor_callback(
        self, callback: Callable[[str, NDArray], Any], monitor_all: bool = False
    ) -> None:
        """Call `callback(name, array)` with each operator's outputs, after each forward pass.

        `monitor_all` adds their inputs. Watched values go through memory, which costs time.
        """
        self._monitor_callback, self._watched = callback, []
        for node in (node for node in self._nodes if node.op is not None):
            if monitor_all:
                for key, x in node.inputs.items():
                    if x.node.op is None:
                        self._watched.append((x.name, x))
                    self._watched.append((f"{node.name}_{key}", x))
            self._watched += [(x.name, x) for x in node.outputs]
        self._programs, self._recorded, self._has_run = {}, None, False

    def debug_str(self) -> str:
        """Return the graph as text, and how much memory is bound to it."""
        arrays = [*self._arrays, *self._targets.values(), *self.outputs]
        size = sum(array.size * np.dtype(array.dtype).itemsize for array in arrays)
        return f"{self._symbol.debug_str()}Total {size >> 20} MB allocated\n"

    def get_optimized_symbol(self) -> GraphQueries:
        """Return the bound symbol. Fusion happens below the level of its operators."""
        return self._symbol

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Shape
    ) -> Executor:
        """Return an executor for the new shapes `kwargs`, which shares this one's memory.

        Other arrays may change shape only with `partial_shaping`. Any may grow, and so get new
        memory, only with `allow_up_sizing`.
        """
        names, count = [node.name for node in self._variables], len(self.arg_arrays)
        shapes = new_shapes(self._nodes, dict(zip(names, self._arrays)), kwargs, partial_shaping)
        arrays = resized(names, self._arrays, shapes, allow_up_sizing)
        grads = resized(names, self.grad_arrays, shapes, allow_up_sizing)
        with precision.following(self._policy):
            return type(self)(
                self._symbol, self._ctx, arrays[:count], grads, self._requests, arrays[count:]
            )


def _owner(array: NDArray) -> int:
    return storage.owner(buffer_of(array)) if array.stype == "default" else id(array)


def _named(owners: Sequence[Node | Output], arrays: Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for owner, array in zip(owners, arrays):
        if named.setdefault(owner.name, array) is not array:
            raise MXNetValueError(f"two arrays are named {owner.name!r}. Use the list of them.")
    return named


def _checked_copy(who: str, name: str, source: Any, target: NDArray) -> tuple[Any, NDArray]:
    if not isinstance(source, NDArray | np.ndarray):
        raise MXNetValueError(
            f"{who}: {name} must be an NDArray or a NumPy array, got {type(source).__name__}"
        )
    if source.shape != target.shape:
        raise MXNetValueError(
            f"{who}: {name} is bound with the shape {target.shape}, got {source.shape}"
        )
    return source, target
