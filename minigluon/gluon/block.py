"""`Block`: a tree of layers that finds, initializes, saves and loads its parameters."""

from __future__ import annotations

import itertools
import os
import textwrap
import warnings
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.base import MXNetError, MXNetTypeError, as_dtype
from minigluon.compiler.runtime import location
from minigluon.core.modes import modes
from minigluon.core.tracing.active import invalidate, observer, refuse_to_trace, watch
from minigluon.gluon import summary
from minigluon.gluon.errors import MismatchError
from minigluon.gluon.loading import load_arrays, read_named_arrays
from minigluon.gluon.naming import NameScope, name_block
from minigluon.gluon.parameter import Contexts, Parameter
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.gluon.paths import Place, pattern_of, place_of, selected, walk
from minigluon.gluon.utils import HookHandle, Hooks
from minigluon.ndarray.files import Path
from minigluon.support.arguments import refuse

__all__ = ["Block"]

AnyBlock = TypeVar("AnyBlock", bound="Block")


class Block:
    """The base of all layers and models. Subclasses define `forward`.

    A block or a parameter that is assigned to an attribute becomes part of this block.
    `prefix` goes before the names of the parameters; by default it is the class name and a
    count. With `params=other.collect_params()` the block uses the parameters of `other`.

    >>> from minigluon.gluon import nn
    >>> class Residual(Block):
    ...     def __init__(self, **kwargs):
    ...         super().__init__(**kwargs)
    ...         with self.name_scope():
    ...             self.dense = nn.Dense(4)
    ...
    ...     def forward(self, x):
    ...         return x + self.dense(x)
    >>> list(Residual(prefix="model_").collect_params())
    ['model_dense0_weight', 'model_dense0_bias']
    """

    _refused_replacements: tuple[type, ...] = ()  # For a child or a parameter. The alias has some.
    _is_chain = False  # Whether it only runs its children, so that `summary` has no row for it.
    _is_wrapper = False  # Whether its one child has the paths that it would have by itself.
    # Traces neither guard these attributes, nor repeat writes to them. See `tracing.state`.
    _bookkeeping = frozenset({
        "_active", "_child_counts", "_empty_prefix", "_forward_hooks", "_forward_pre_hooks",
        "_name", "_params", "_prefix", "_reg_params", "_traces",
    })  # fmt: skip

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        if prefix is not None and not isinstance(prefix, str):
            refuse(self, "prefix", "a string or None", prefix)
        if params is not None and not isinstance(params, ParameterDict):
            refuse(self, "params", "a ParameterDict, such as other.collect_params()", params)
        self._empty_prefix = prefix == ""
        self._prefix, self._params = name_block(self._alias(), prefix, params)
        self._name = self._prefix.removesuffix("_")
        self._child_counts: Counter[str] = Counter()
        self._children: dict[str, Block] = OrderedDict()
        self._reg_params: dict[str, Parameter] = {}
        self._forward_pre_hooks: Hooks = {}
        self._forward_hooks: Hooks = {}
        if (active := observer()) is not None:
            active.note_new_block(self)

    def __repr__(self) -> str:
        lines = "\n".join(f"({name}): {child!r}" for name, child in self._children.items())
        body = f"\n{textwrap.indent(lines, '  ')}\n" if lines else ""
        return f"{type(self).__name__}({body})"

    # Calling

    @location.calls_a_block
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, with the hooks before and after it."""
        if modes.trace is not None:
            self._join_trace()
            self._refuse_to_trace_hooks()
        if self._forward_pre_hooks:
            for hook in list(self._forward_pre_hooks.values()):  # A hook may detach itself.
                hook(self, args)
        try:
            output = self._run_forward(args, kwargs)
        except MXNetError as error:
            location.add_to(error)
            raise
        if self._forward_hooks:
            for hook in list(self._forward_hooks.values()):
                hook(self, args, output)
        return output

    def _place_in(self, caller: Place | None) -> Place:
        """Return what errors and the profiler call this block, when `caller` calls it."""
        return place_of(self, caller)

    def _join_trace(self) -> None:
        """Make the active trace depend on this block."""
        watch(self)
        if (active := observer()) is not None:
            active.watch(self, self._name)
            for parameter in self._reg_params.values():
                active.watch(parameter, parameter.name)

    def _refuse_to_trace_hooks(self) -> None:
        for hooks in (self._forward_pre_hooks, self._forward_hooks):
            if hooks and (active := observer()) is not None:
                active.refuse_hooks(hooks, self._name)

    def _run_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the block's output. Call the block itself, not this method."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def register_forward_pre_hook(self, hook: Callable[[Block, Any], object]) -> HookHandle:
        """Call `hook(block, inputs)` before each `forward`. What it returns is ignored."""
        return self._register_hook(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[[Block, Any, Any], object]) -> HookHandle:
        """Call `hook(block, inputs, output)` after each `forward`. What it returns is ignored.

        While a block has hooks, the hybridized blocks around it run imperatively.
        """
        return self._register_hook(self._forward_hooks, hook)

    def register_op_hook(self, callback: Callable[..., object], monitor_all: bool = False) -> None:
        """Call `callback(name, operator, array)` on each operator's results, when hybridized.

        With `monitor_all` it sees their inputs too. Watched values cannot be fused away.
        """
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def _register_hook(self, hooks: Hooks, hook: Callable[..., object]) -> HookHandle:
        if not callable(hook):
            refuse(self, "hook", "a function", hook)
        refuse_to_trace(f"it registers a hook on {self._name}")
        handle = HookHandle()
        handle.attach(hooks, hook)
        invalidate(self)
        return handle

    # Names

    def _alias(self) -> str:
        """Return the word that the default prefix is made from."""
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        """What goes before the names of the block's parameters and children."""
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix without its last underscore."""
        return self._name

    def name_scope(self) -> NameScope:
        """Return a context manager in which new blocks are named as parts of this one."""
        return NameScope(self)

    # The tree

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Block | Parameter) and "_reg_params" not in attributes:
            raise MXNetError(
                f"{type(self).__name__}: call super().__init__() before assigning self.{name}"
            )
        old = attributes.get(name)
        if isinstance(old, Block | Parameter) and isinstance(value, self._refused_replacements):
            raise MXNetTypeError(
                f"{type(self).__name__}: self.{name} holds a {type(old).__name__}, which a "
                f"{type(value).__name__} cannot replace. To remove it, assign None."
            )
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
            if old is not value:
                value._holders += 1
            invalidate(self)
        elif callable(getattr(type(self), name, None)):  # Traces do not guard our own methods.
            invalidate(self)
        super().__setattr__(name, value)
        if old is not value:
            self._release(name, old)

    def __delattr__(self, name: str) -> None:
        old = vars(self).get(name)
        super().__delattr__(name)
        self._release(name, old)

    def _release(self, name: str, old: Any) -> None:
        """Forget the block or parameter that the attribute `name` no longer holds."""
        if isinstance(old, Block):
            if self._children.get(name) is old:
                del self._children[name]
        elif isinstance(old, Parameter):
            old._holders -= 1
            if self._reg_params.get(name) is old:
                del self._reg_params[name]
            if self._params._params.get(old.name) is old:
                del self._params._params[old.name]
            invalidate(self)

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Make `block` part of this one, under `name` or else under the next number."""
        if not isinstance(block, Block):
            refuse(self, "a child", "a Block (nn.Lambda wraps a function)", block)
        if any(part is self for part in block._walk()):
            raise MXNetError(
                f"{type(self).__name__}: {block.name!r} cannot be a child of {self.name!r}, "
                "because it is or contains that block"
            )
        if name is None:
            position = len(self._children)
            while str(position) in self._children:
                position += 1
            name = str(position)
        self._children[name] = block

    def _walk(self) -> Iterator[Block]:
        """Yield each block of the tree once, parents first."""
        seen: set[int] = set()
        waiting = [self]
        while waiting:
            block = waiting.pop()
            if id(block) not in seen:
                seen.add(id(block))
                yield block
                waiting.extend(reversed(block._children.values()))

    def apply(self: AnyBlock, fn: Callable[[Block], object]) -> AnyBlock:
        """Call `fn` on every block of the tree, children first, and return this block."""
        for child in list(self._children.values()):
            child.apply(fn)
        fn(self)
        return self

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Turn compiling on or off for every `HybridBlock` in the tree."""
        invalidate(self)
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def summary(self, *inputs: Any) -> None:
        """Run the block on `inputs`, and print each layer's output shape and parameter count.

        Unlike MXNet's, it works on a hybridized block too.
        """
        calls: list[summary.Call] = []

        def note(block: Block, inputs: object, output: object) -> None:
            # Not `params`, under which a modifier cell shows those of its child.
            own = {*block._params.values(), *block._reg_params.values()}
            calls.append(summary.Call(type(block).__name__, summary.shapes(output), own))

        with ExitStack() as stack, autograd.pause():
            for block in self._walk():
                if not block._is_chain:
                    stack.enter_context(block.register_forward_hook(note))
                if getattr(block, "_active", False):  # A compiled block does not call its children.
                    stack.callback(setattr, block, "_active", True)
                    vars(block)["_active"] = False
            self(*inputs)
        print(summary.table(inputs, calls))

    # Parameters

    @property
    def params(self) -> ParameterDict:
        """The block's own parameters, without its children's. `params.get` creates one."""
        return self._params

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Return the parameters of the whole tree by their full names.

        `select` is a regular expression that a name must match from its start: ".*weight".
        If the tree holds a block and its `deepcopy`, the copy's names gain a prefix, "copy0_".
        """
        try:
            return self._collected(select)
        except MismatchError:
            if not self._rename_copies():
                raise
        return self._collected(select)

    def _rename_copies(self) -> bool:
        """Rename each copied parameter that has the name of another. Tell if there was one."""
        held = [(x, (*x._params.values(), *x._reg_params.values())) for x in self._walk()]
        parameters = dict.fromkeys(parameter for _, own in held for parameter in own)
        names = {parameter.name for parameter in parameters if not parameter._is_copy}
        renamed = set()
        for parameter in parameters:
            if parameter._is_copy and parameter.name in names:
                numbered = (f"copy{number}_{parameter.name}" for number in itertools.count())
                parameter.name = next(name for name in numbered if name not in names)
                parameter._variable = None
                renamed.add(parameter)
            names.add(parameter.name)
        for block, _ in held:
            own = block._params._params
            block._params._params = {x.name if x in renamed else key: x for key, x in own.items()}
        return bool(renamed)

    def _collected(self, select: str | None) -> ParameterDict:
        pattern = pattern_of(self, select)
        self._warn_of_unregistered_blocks()
        collected = ParameterDict(self._params.prefix)
        attributes = [(parameter.name, parameter) for parameter in self._reg_params.values()]
        for name, parameter in (*self.params.items(), *attributes):
            if pattern.match(name):
                collected.update({name: parameter})
        for child in self._children.values():
            collected.update(child.collect_params(select))
        return collected

    def params_by_path(self, select: str | None = None) -> ParameterDict:
        """Return the parameters by their attribute paths, the keys of `save_parameters`.

        `select` is a regular expression that a path must match from its start, and must match one.
        The result can `save`, `load` and `load_dict` just those, and go to a `Trainer`.

        >>> from minigluon.gluon import nn
        >>> net = nn.Sequential()
        >>> net.add(nn.Dense(4), nn.Dense(2))
        >>> list(net.params_by_path(".*weight"))
        ['0.weight', '1.weight']
        """
        paths = self._collect_params_with_prefix() | self._loose_parameters()
        chosen = ParameterDict()
        chosen.update(selected(self, paths, select))
        return chosen

    def freeze(self, select: str | None = None) -> None:
        """Stop training the parameters whose paths match `select`, by default all."""
        self.params_by_path(select).setattr("grad_req", "null")

    def unfreeze(self, select: str | None = None) -> None:
        """Train the frozen parameters whose paths match `select`, but not running statistics."""
        for parameter in self.params_by_path(select).values():
            if parameter._differentiable and parameter.grad_req == "null":
                parameter.grad_req = "write"

    def blocks_by_path(self) -> dict[str, Block]:
        """Return each block of the tree once, by its attribute path. This one's is ""."""
        return dict(walk(self))  # The child of a wrapper comes later, and takes its place.

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Return the parameters of the whole tree by their attribute paths: "body.0.weight"."""
        start = f"{prefix}." if prefix else ""
        paths = {start + name: parameter for name, parameter in self._reg_params.items()}
        for name, child in self._children.items():
            paths.update(
                child._collect_params_with_prefix(prefix if self._is_wrapper else start + name)
            )
        return paths

    def _in_containers(self) -> Iterator[tuple[str, Block | Parameter]]:
        """Yield each block and parameter in a list, tuple or dict, by its path: "heads.0"."""
        containers = (list, tuple, dict)
        waiting = [(name, x) for name, x in vars(self).items() if isinstance(x, containers)]
        seen = {id(self._children), id(self._reg_params)}
        for path, container in waiting:  # It grows as it is read.
            if id(container) in seen:
                continue
            seen.add(id(container))
            items = container.items() if isinstance(container, dict) else enumerate(container)
            for key, item in items:
                if isinstance(item, Block | Parameter):
                    yield f"{path}.{key}", item
                elif isinstance(item, containers):
                    waiting.append((f"{path}.{key}", item))

    def _warn_of_unregistered_blocks(self) -> None:
        held = [(path, x) for path, x in self._in_containers() if isinstance(x, Block)]
        if not held:
            return
        registered = set(map(id, self._walk()))
        names = (path.partition(".")[0] for path, block in held if id(block) not in registered)
        for name in dict.fromkeys(names):
            warnings.warn(
                f"{type(self).__name__}.{name} is a {type(vars(self).get(name)).__name__} with "
                "blocks that will not be initialized or trained. Keep them in an nn.Sequential, "
                "or pass each to register_child.",
                stacklevel=4,
            )

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts | None = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialize the parameters of the whole tree. See `ParameterDict.initialize`."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters of the whole tree to `dtype`."""
        as_dtype(dtype)
        invalidate(self)
        for child in self._children.values():
            child.cast(dtype)
        for parameter in (*self.params.values(), *self._reg_params.values()):
            parameter.cast(dtype)

    # Files

    def save_parameters(self, filename: Path, deduplicate: bool = False) -> None:
        """Write the parameters to a file in MXNet's format, keyed by their attribute paths.

        With `deduplicate`, a shared parameter is written once, under its last path. One that is
        only in a block's `params`, or in a list or a dict, has a key such as "body.params.scale"
        or "heads.0.weight".
        """
        paths = self._collect_params_with_prefix()
        last_paths = {parameter: path for path, parameter in paths.items()}
        if deduplicate:
            paths = {path: parameter for parameter, path in last_paths.items()}
        paths |= {key: x for key, x in self._loose_parameters().items() if x._data}
        nd.save(filename, {path: parameter._reduce() for path, parameter in paths.items()})

    def _loose_parameters(self) -> dict[str, Parameter]:
        from minigluon.gluon.loose_parameters import loose_parameters

        return loose_parameters(self)

    def load_parameters(
        self,
        filename: Path | Mapping[str, Any],
        ctx: Contexts | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load a file, or a dict of NDArrays or NumPy arrays. If any does not fit, nothing changes.

        The keys are attribute paths, as `save_parameters` writes them, or full names, with or
        without this block's prefix or an "arg:" or "aux:".

        The block need not be initialized. `ctx` moves it; by default a parameter stays where
        it is, or goes to the current context. `allow_missing` skips parameters that the file
        lacks, and `ignore_extra` arrays that the block lacks. With `cast_dtype`, dtypes may
        differ, and `dtype_source` says which one holds: the "current" or the "saved".
        """
        by_name = {
            parameter.name: parameter
            for block in self._walk()
            for parameter in (*block.params.values(), *block._reg_params.values())
        }
        by_short_name = {name.removeprefix(self.prefix): by_name[name] for name in by_name}
        loose = self._loose_parameters()
        if isinstance(filename, Mapping):
            arrays, source = filename, "a dict"
        else:
            arrays, source = read_named_arrays(filename), repr(os.fspath(filename))
        load_arrays(
            arrays,
            [self._collect_params_with_prefix() | loose, by_name, by_short_name],
            f"{source} into {type(self).__name__}",
            ctx,
            allow_missing,
            ignore_extra,
            cast_dtype,
            dtype_source,
            optional=loose.keys(),
        )

    def save(self, prefix: Path) -> None:
        """Write `<prefix>-model.params`, and the tree of blocks to `<prefix>-model.json`."""
        from minigluon.gluon import model_files

        model_files.save(self, prefix)

    def load(self, prefix: Path) -> None:
        """Load what `save` wrote into a block that is built alike, and hybridize what was."""
        from minigluon.gluon import model_files

        model_files.load(self, prefix)

    def save_params(self, filename: Path) -> None:
        """Write the parameters keyed by their names. `save_parameters` is more portable."""
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def load_params(
        self,
        filename: Path,
        ctx: Contexts | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> None:
        """The older name of `load_parameters`."""
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)
