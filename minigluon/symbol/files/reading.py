"""Reading the symbol files of MXNet 0.8 to 1.9. They hold names and literals, and never run."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from minigluon.base import MXNetError
from minigluon.compiler.ir import Origin
from minigluon.core import kinds
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing.graph import MOST_OUTPUTS, Node, Output
from minigluon.ndarray.files import Path, opened
from minigluon.ops.attributes import reader_for
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.symbol.files import spellings
from minigluon.symbol.files.subgraphs import SUBGRAPHS, StoredGraph, read_call
from minigluon.symbol.symbol import Symbol
from minigluon.symbol.untyped_trace import variable_for

MOST_BYTES = 64 * 2**20
MOST_DEPTH = 8  # Of loops and branches inside each other.

_REQUIRED = object()


def read_file(fname: Path) -> Symbol:
    with opened("load", fname) as stream:
        text = stream.read(MOST_BYTES + 1)
    return read_text(text, f"load: '{os.fsdecode(fname)}'")


def read_text(text: str | bytes, source: str) -> Symbol:
    if len(text) > MOST_BYTES:
        raise MXNetError(f"{source} is larger than the limit of {MOST_BYTES // 2**20} MiB")
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise MXNetError(f"{source} is not a symbol in JSON: {error}") from None
    return Symbol(_Reader().graph(document, source).heads)


class _Reader:
    """Reads a graph and its subgraphs, under one limit for them all."""

    def __init__(self) -> None:
        self._outputs = 0
        self._numpy = False  # Whether the file was written under NumPy's rules for shapes.

    def graph(self, document: Any, source: str, depth: int = 0) -> StoredGraph:
        nodes: list[Node] = []
        where = ""
        try:
            entries = _field(document, "nodes", list)
            self._numpy |= "is_np_shape" in _field(document, "attrs", dict, {})
            for number, entry in enumerate(entries):
                where = f", node {number}"
                where += f" ({_field(entry, 'name', str)!r:.100})"
                nested = _field(entry, "op", str) in SUBGRAPHS
                nodes.append(
                    self._control(entry, nodes, depth)
                    if nested
                    else _node(entry, nodes, self._numpy)
                )
                self._outputs += nodes[-1].count
                if nodes[-1].count < 1 or self._outputs > MOST_OUTPUTS:
                    raise MXNetError(
                        f"a node needs an output, and a graph has at most {MOST_OUTPUTS}"
                    )
            where = ""
            heads = [_output(link, nodes) for link in _field(document, "heads", list)]
            if not 1 <= len(heads) <= MOST_OUTPUTS:
                raise MXNetError(f"'heads' must name from 1 to {MOST_OUTPUTS} outputs")
        except MXNetError as error:
            raise MXNetError(f"{source}{where}: {error}") from None
        except MemoryError:  # How Python's parser refuses a literal that nests too deeply.
            raise MXNetError(f"{source}{where}: an attribute is nested too deeply") from None
        return StoredGraph([node for node in nodes if node.op is None], heads)

    def _control(self, entry: dict[str, Any], earlier: list[Node], depth: int) -> Node:
        op, documents = OPERATORS[entry["op"]], _field(entry, "subgraphs", list, [])
        if len(documents) != SUBGRAPHS[op.name]:
            raise MXNetError(f"{op.name} takes {SUBGRAPHS[op.name]} subgraphs")
        if depth == MOST_DEPTH:
            raise MXNetError(f"loops and branches nest at most {MOST_DEPTH} deep")
        graphs = [self.graph(x, f"subgraph {i}", depth + 1) for i, x in enumerate(documents)]
        inputs = [_output(link, earlier) for link in _field(entry, "inputs", list)]
        arrays, given = read_call(op.name, inputs, _texts(entry, "attrs"), graphs)
        return Node(entry["name"], op, *op.bind(arrays, given), Origin(op.name, entry["name"]))


def _field(entry: Any, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    value = entry.get(key, default) if isinstance(entry, dict) else _REQUIRED
    if not isinstance(value, kind):
        raise MXNetError(f"expected an object whose {key!r} is a {kind.__name__}")
    return value


def _output(link: Any, nodes: list[Node]) -> Output:
    numeric = isinstance(link, list) and len(link) in (2, 3) and all(type(n) is int for n in link)
    if numeric and 0 <= link[0] < len(nodes) and 0 <= link[1] < nodes[link[0]].count:
        return Output(nodes[link[0]], link[1])
    raise MXNetError(f"{link!r:.100} is not an output of an earlier node")


def _texts(entry: Any, key: str) -> dict[str, str]:
    texts: dict[str, str] = _field(entry, key, dict, {})
    if not all(isinstance(text, str) for text in texts.values()):
        raise MXNetError(f"the values in {key!r} must be strings")
    return texts


def _node(entry: dict[str, Any], earlier: list[Node], numpy: bool) -> Node:
    spelling = _field(entry, "op", str)
    inputs = [_output(link, earlier) for link in _field(entry, "inputs", list)]
    # Version 0.8 has "param" for the operator and "attr" for notes. Later ones mix the two.
    mixed = _texts(entry, "attr") | _texts(entry, "attrs")
    only_notes = spelling == "null" or "param" in entry
    noted = {key: text for key, text in mixed.items() if only_notes or notes.is_annotation(key)}
    node = Node(entry["name"], annotations=notes.checked("load", noted))
    if spelling == "null":
        if inputs:
            raise MXNetError("a variable cannot have inputs")
        notes.declared_shape(node), notes.declared_dtype(node)  # A bad one is refused here.
        return node

    texts = _texts(entry, "param") | {key: mixed[key] for key in mixed if key not in noted}
    op, given = _call(spellings.modern_name(spelling), texts, numpy)
    op, given = _as_it_was_written(op, given, noted)
    node.op, node.origin = op, Origin(op.name, node.name)
    bare = len(op.parameters) == len(op.arrays) or op.name in ("ones_like", "zeros_like")
    if bare and not op.variadic:
        # MXNet lets an operator that has no attributes carry notes of any name.
        node.annotations |= {key: given.pop(key) for key in list(given) if key not in op.arrays}
    _bind(node, op, inputs, given)
    # In 0.8, "weight_lr_mult" is the lr_mult of the input "weight".
    for key, text in noted.items():
        argument, _, note = key.partition("_")
        target = node.inputs.get(argument)
        if note in ("lr_mult", "wd_mult") and target and target.node.op is None:
            target.node.annotations[f"__{note}__"] = text
    return node


def _as_it_was_written(
    op: Operator, given: dict[str, Any], noted: dict[str, str]
) -> tuple[Operator, dict[str, Any]]:
    """Follow the notes with which we mark a node that is only MXNet's nearest to a call of ours."""
    if op.name in ("BlockGrad", "np.BlockGrad") and "__detach__" in noted:
        return OPERATORS[op.name.replace("BlockGrad", "_detach")], given
    if op.name in ("take", "np.take") and "__checked__" in noted:  # An index must be in range.
        kinds.numpy_module("operators")
        return OPERATORS["np.take"], given | {"mode": "raise"}
    return op, given


def _call(spelling: str, texts: dict[str, str], numpy: bool) -> tuple[Operator, dict[str, Any]]:
    """Return our operator for one of MXNet's, and its keyword arguments."""
    numpy = numpy or spelling.startswith("_np")
    found = kinds.numpy_module("files").read(spelling, texts) if numpy else None
    if not found and spelling in spellings.NUMBER_NODES:
        name, side = spellings.NUMBER_NODES[spelling]
        return OPERATORS[name], {side: _number("scalar", texts.get("scalar", "1"))}
    name, texts = found or (spellings.our_name(spelling), texts)
    if not found and not spellings.is_in_files(name):
        raise MXNetError(f"minigluon has no operator {spelling!r:.100}")
    op = OPERATORS[name]
    if name == "Custom":
        return op, dict(texts)
    ours = {new: old for (who, old), new in spellings.RENAMED_ATTRIBUTES.items() if who == name}
    given: dict[str, Any] = {ours.get(k, k): notes.without_longs(x) for k, x in texts.items()}
    given.pop("ctx", None)  # The inputs decide where a graph runs.
    if name == "split_v2":
        sections, indices = given.pop("sections", "0"), given.pop("indices", "()")
        cuts = notes.as_shape("indices", indices)[1:]  # The first is always 0.
        given["indices_or_sections"] = cuts if sections == "0" else sections
    for key, text in given.items():
        if key in op.arrays and float not in op.arrays[key]:
            raise MXNetError(f"{op.name}: {key} must be an input, not an attribute")
        if key in op.arrays:
            given[key] = _number(key, text)
        elif text == "None" or (key, text) == ("dtype", "-1"):
            given[key] = None
        elif re.fullmatch(r"-?[0-9]{1,19}", str(text)):
            given[key] = int(text)  # As a float, it could lose the low bits of an int64.
    return op, given


def _number(key: str, text: str) -> float:
    for kind in (int, float):
        try:
            return reader_for(float).read(kind(text))
        except (ValueError, OverflowError):
            pass
    raise MXNetError(f"{key} must be a number, got {text!r:.100}")


def _bind(node: Node, op: Operator, inputs: list[Output], given: dict[str, Any]) -> None:
    """Give `node` its attributes, and its `inputs` under the names of the arguments they fill."""
    if op.variadic:
        node.arguments, node.attributes = op.bind(inputs, given)
        return
    absent = {key: _REQUIRED for key in op.required_inputs if key not in given}
    node.attributes = op.bind((), given | absent)[1]
    needed = op.needed_inputs(node.attributes)
    if op.name in spellings.SAMPLERS and inputs:
        needed = list(op.arrays)
    keys = [key for key in needed if key not in given]
    # Version 0.8 does not list auxiliary states.
    unlisted = [key for key in keys[len(inputs) :] if node.role(key).is_state]
    if len(inputs) + len(unlisted) != len(keys):
        raise MXNetError(f"{op.name} takes the inputs {keys}, got {len(inputs)}")
    states = [Output(variable_for(node, key), 0) for key in unlisted]
    operands = given | dict(zip(keys, inputs + states))
    node.arguments = {key: operands[key] for key in op.arrays if key in operands}
