"""Mixed precision for symbols: the policy's casts, written into a copy of the graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.base import DType, MXNetError, float32
from minigluon.compiler import ir
from minigluon.contrib.amp.lists import Conditions, Names, policy_from
from minigluon.core.tracing.annotations import declared_dtype, dtype_code
from minigluon.core.tracing.graph import Node, Output, ordered
from minigluon.core.tracing.tracer import heads_of
from minigluon.ndarray import NDArray
from minigluon.ops.registry import OPERATORS
from minigluon.support.arguments import refuse
from minigluon.symbol import Symbol

Params = Mapping[str, NDArray]


def convert_symbol(
    sym: Symbol,
    target_dtype: Any = "float16",
    target_dtype_ops: Names | None = None,
    fp32_ops: Names | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: Names | None = None,
    data_names: Sequence[str] | None = None,
    cast_optional_params: bool = False,
) -> Symbol:
    """Return a copy of the graph with `amp_cast` nodes. The lists are those of `init`.

    With `cast_optional_params`, a variable that is only ever cast to `target_dtype` is declared
    in that dtype, unless it is among `data_names`.
    """
    from minigluon.core.tracing.inference.dtypes import infer_dtypes, result_dtypes

    if not isinstance(sym, Symbol):
        refuse("amp.convert_symbol", "sym", "a Symbol", type(sym))
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    policy, nodes = policy_from("amp.convert_symbol", target_dtype, *lists), ordered(heads_of(sym))
    if unknown := sorted(policy.excluded - {node.name for node in nodes}):
        raise MXNetError(
            f"amp.convert_symbol: excluded_sym_names has {unknown}, which the graph lacks"
        )
    original = infer_dtypes(nodes, {node.name: float32 for node in nodes if _is_undeclared(node)})
    new: dict[Output, Output] = {}
    dtypes: dict[Output, DType] = {}
    casts: dict[tuple[Output, DType], Output] = {}
    used_as: dict[Output, set[DType]] = {}

    def in_dtype(x: Output, dtype: DType) -> Output:
        used_as.setdefault(x, set()).add(dtype)
        if dtype != dtypes[x] and (x, dtype) not in casts:
            name = f"{x.name}_amp_cast_{dtype.name}"
            cast = Node(name, OPERATORS["amp_cast"], {"data": new[x]}, {"dtype": dtype})
            casts[x, dtype] = Output(cast, 0)
        return casts.get((x, dtype), new[x])

    for node in nodes:
        if node.bodies:  # Loops and branches keep the dtypes that they had.
            wanted = {key: original.get(x, float32) for key, x in node.inputs.items()}
        else:
            values = {key: ir.placeholder((1,), dtypes[x]) for key, x in node.inputs.items()}
            cast = node.op and policy.for_call(node.name).cast(node.op, values, node.attributes)
            wanted = {key: value.dtype for key, value in (cast or {}).items()}
        arguments = node.arguments | {
            key: in_dtype(x, wanted[key]) for key, x in node.inputs.items()
        }
        twin = dataclasses.replace(node, arguments=arguments, annotations={**node.annotations})
        new.update(zip(node.outputs, twin.outputs))
        if node.op is None or node.bodies:
            dtypes.update({x: original.get(x, float32) for x in node.outputs})
        else:
            dtypes.update(zip(node.outputs, result_dtypes(node, wanted)))
    for x in (Output(node, 0) for node in nodes if node.op is None):
        is_parameter = x.name not in (data_names or ()) and x not in heads_of(sym)
        narrow = cast_optional_params and is_parameter and used_as.get(x) == {policy.target}
        new[x].node.annotations["__dtype__"] = dtype_code(policy.target if narrow else dtypes[x])
    return Symbol([new[head] for head in heads_of(sym)])


def _is_undeclared(node: Node) -> bool:
    return node.op is None and node.annotations.get("__dtype__", "-1") == "-1"


def convert_model(
    sym: Symbol,
    arg_params: Params,
    aux_params: Params,
    target_dtype: Any = "float16",
    target_dtype_ops: Names | None = None,
    fp32_ops: Names | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: Names | None = None,
    cast_optional_params: bool = False,
) -> tuple[Symbol, Params, Params]:
    """Return `convert_symbol`'s graph, and the parameters in the dtypes that it declares."""
    if not isinstance(sym, Symbol):
        refuse("amp.convert_model", "sym", "a Symbol", type(sym))
    data = [name for name in sym.list_inputs() if name not in arg_params and name not in aux_params]
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    converted = convert_symbol(sym, target_dtype, *lists, data, cast_optional_params)
    declared = {x.name: declared_dtype(x) for x in ordered(heads_of(converted)) if x.op is None}
    args, states = (
        {name: x.astype(declared.get(name, x.dtype), copy=False) for name, x in params.items()}
        for params in (arg_params, aux_params)
    )
    return converted, args, states


def convert_bucketing_module(
    bucketing_mod: Any,
    target_dtype: Any = "float16",
    target_dtype_ops: Names | None = None,
    fp32_ops: Names | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: Names | None = None,
    cast_optional_params: bool = False,
) -> Any:
    """Return a new `BucketingModule`, yet to be bound, whose buckets go through `convert_model`."""
    from minigluon.classic.module import BucketingModule

    if not isinstance(bucketing_mod, BucketingModule):
        refuse("amp.convert_bucketing_module", "bucketing_mod", "a BucketingModule", bucketing_mod)
    params: tuple[Params, Params] = bucketing_mod.get_params()
    key = bucketing_mod._default_bucket_key
    generate = bucketing_mod._sym_gen

    def converted(symbol: Symbol, excluded: Names | None) -> tuple[Symbol, Params, Params]:
        return convert_model(
            symbol, params[0], params[1], target_dtype, target_dtype_ops, fp32_ops,
            conditional_fp32_ops, excluded, cast_optional_params,
        )  # fmt: skip

    def sym_gen(bucket_key: Any) -> tuple[Symbol, Any, Any]:
        symbol, data_names, label_names = generate(bucket_key)
        names = {node.name for node in ordered(heads_of(symbol))}
        excluded = [name for name in excluded_sym_names or () if name in names]
        return converted(symbol, excluded)[0], data_names, label_names

    _, args, states = converted(bucketing_mod._default.symbol, excluded_sym_names)
    return BucketingModule.load_dict(None, sym_gen, key, args, states, **bucketing_mod._options)
