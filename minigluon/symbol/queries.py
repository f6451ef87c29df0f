"""What a symbol tells about its graph: names, parts, types and files."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from minigluon.base import MXNetError, as_dtype
from minigluon.core.dialects import switches
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing.graph import Node, Output, auxiliary_names, ordered
from minigluon.core.tracing.tracer import Tracer
from minigluon.ndarray.files import Path, opened

if TYPE_CHECKING:
    from typing_extensions import Self

Inferred = tuple[Any, Any, Any]  # Lists for the arguments, the outputs and the auxiliary states.


class GraphQueries(Tracer):
    """The methods of `Symbol` that read its graph. Inference and files load on first use."""

    # Names and attributes

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """Return the attributes and notes of the node, as strings."""
        if recursive:
            raise MXNetError("list_attr: recursive must be False. Use attr_dict() for all nodes.")
        node = self._only_node()
        return _texts(node) if node else {}

    def attr(self, key: str) -> str | None:
        """Return one entry of `list_attr`, or None."""
        return self.list_attr().get(key)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """Return `list_attr` for each node of the graph that has any, by its name."""
        return {node.name: texts for node in ordered(self._heads) if (texts := _texts(node))}

    def _set_attr(self, **kwargs: str) -> None:
        """Add notes to the node."""
        node = self._only_node()
        if node is None:
            raise MXNetError("_set_attr: the symbol is a group. Pick one output by index.")
        node.annotations = node.annotations | notes.checked("_set_attr", kwargs)

    def debug_str(self) -> str:
        """Return the graph as text: its outputs, then each node with its inputs and attributes."""
        lines = ["Symbol Outputs:"]
        lines += [f"\toutput[{i}]={x.node.name}({x.position})" for i, x in enumerate(self._heads)]
        for node in ordered(self._heads):
            if node.op is None:
                lines.append(f"Variable:{node.name}")
                continue
            lines += ["-" * 20, f"Op:{node.op.name}, Name={node.name}", "Inputs:"]
            for i, x in enumerate(node.arguments.values()):
                text = f"{x.node.name}({x.position})" if isinstance(x, Output) else x
                lines.append(f"\targ[{i}]={text}")
            if texts := _texts(node):
                lines += ["Attrs:", *(f"\t{key}={texts[key]}" for key in sorted(texts))]
        return "\n".join([*lines, ""])

    def list_outputs(self) -> list[str]:
        """Return the outputs' names, such as "dense0_fwd_output"."""
        return [head.name for head in self._heads]

    def list_inputs(self) -> list[str]:
        """Return the names of all variables."""
        return [node.name for node in ordered(self._heads) if node.op is None]

    def list_arguments(self) -> list[str]:
        """Return the names of the variables that are data or weights."""
        return [node.name for node in self._variables()[0]]

    def list_auxiliary_states(self) -> list[str]:
        """Return the names of the variables that operators update: BatchNorm's statistics."""
        return [node.name for node in self._variables()[1]]

    def _variables(self) -> tuple[list[Node], list[Node]]:
        nodes = ordered(self._heads)
        states = auxiliary_names(nodes)
        variables = [node for node in nodes if node.op is None]
        arguments = [node for node in variables if node.name not in states]
        return arguments, [node for node in variables if node.name in states]

    # Parts

    def get_internals(self) -> Self:
        """Return a group of every output of every node. Index it by name to cut the graph."""
        return self._with_heads([x for node in ordered(self._heads) for x in node.outputs])

    def get_children(self) -> Any:
        """Return a group of the inputs of the last nodes, or None for a variable."""
        nodes = dict.fromkeys(head.node for head in self._heads)
        children = [child for node in nodes for child in node.inputs.values()]
        return self._with_heads(children) if children else None

    def get_backend_symbol(self, backend: str) -> Self:
        """Return the same graph. Choosing a library is a hint, and every graph is fused anyway."""
        return self._with_heads(self._heads)

    def optimize_for(self, backend: str, *args: Any, **kwargs: Any) -> Self:
        """Do as `get_backend_symbol`."""
        return self.get_backend_symbol(backend)

    # Types

    def infer_shape(self, *args: Any, **kwargs: Any) -> Inferred:
        """Return the shapes of the arguments, the outputs and the auxiliary states.

        Give the known shapes in the order of `list_arguments`, or by name. If they do not settle
        all the others, this warns and returns three Nones.
        """
        shapes = self.infer_shape_partial(*args, **kwargs)
        is_known = notes.is_exact if switches.shape else lambda shape: shape and all(shape)
        return self._complete("shape", shapes, is_known)

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like `infer_shape`, with 0 for an unknown size and () for an unknown shape.

        Under `np_shape`, those are -1 and None.
        """
        from minigluon.core.tracing.inference.shapes import infer_numpy_shapes, infer_shapes

        given = self._by_name("infer_shape", args, kwargs)
        shapes = {name: notes.as_shape(f"infer_shape: {name}", x) for name, x in given.items()}
        if switches.shape:
            return self._report(infer_numpy_shapes(ordered(self._heads), given, shapes), None)
        return self._report(infer_shapes(ordered(self._heads), shapes), ())

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like `infer_shape`, for dtypes, which come as classes such as `np.float32`."""
        return self._complete("dtype", self.infer_type_partial(*args, **kwargs), bool)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like `infer_type`, with None for an unknown dtype."""
        from minigluon.core.tracing.inference.dtypes import infer_dtypes
        from minigluon.core.tracing.inference.shapes import dtypes_of_a_run

        given = {name: as_dtype(x) for name, x in self._by_name("infer_type", args, kwargs).items()}
        nodes = ordered(self._heads)
        dtypes = infer_dtypes(nodes, given, strict=True)
        dtypes |= dtypes_of_a_run(nodes, dtypes)
        return self._report({output: dtype.type for output, dtype in dtypes.items()}, None)

    def _by_name(self, who: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = self.list_arguments()
        if (args and kwargs) or len(args) > len(names):
            raise MXNetError(f"{who}: takes up to {len(names)} arguments, by position or by name")
        if unknown := sorted(kwargs.keys() - set(self.list_inputs())):
            raise MXNetError(f"{who}: the graph has no input {unknown[0]!r}; it has {names!s:.300}")
        return {name: x for name, x in (*zip(names, args), *kwargs.items()) if x is not None}

    def _report(self, found: Mapping[Output, Any], unknown: Any) -> Inferred:
        arguments, states = (
            [found.get(Output(node, 0), unknown) for node in nodes] for nodes in self._variables()
        )
        return arguments, [found.get(head, unknown) for head in self._heads], states

    def _complete(self, what: str, report: Inferred, is_known: Callable[[Any], object]) -> Inferred:
        names = (*self.list_arguments(), *self.list_outputs(), *self.list_auxiliary_states())
        entries = (entry for part in report for entry in part)
        if unknown := [name for name, entry in zip(names, entries) if not is_known(entry)]:
            message = f"Cannot decide the {what} of {', '.join(unknown[:10])}. Give more of them."
            warnings.warn(message, stacklevel=3)
            return None, None, None
        return report

    # Files

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """Return the graph in MXNet's format, by default without its `amp_cast` nodes."""
        from minigluon.symbol.files.writing import to_json, with_inferable_fillers

        return to_json(with_inferable_fillers(self._heads), remove_amp_cast=remove_amp_cast)

    def save(self, fname: Path, remove_amp_cast: bool = True) -> None:
        """Write `tojson` to a file. If that fails, an earlier file of that name stays whole."""
        text = self.tojson(remove_amp_cast)
        with opened("save", fname, write=True) as stream:
            stream.write(text.encode())


def _texts(node: Node) -> dict[str, str]:
    attributes = {key: str(value) for key, value in node.attributes.items()}
    if node.op is not None and node.op.takes_any_keyword:
        attributes = {"op_type": attributes["op_type"], **dict(node.attributes["options"])}
    return attributes | notes.with_bare_keys(node.annotations)
