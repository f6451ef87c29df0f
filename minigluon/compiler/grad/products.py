"""A sum of products as one larger product: the gradient of a weight that is used many times.

>>> def both(a, b, c, d):
...     return joined_products([ir.matmul(a, b), ir.matmul(c, d)])
>>> graph = ir.Graph.of(both, (1, 8, 1), (1, 1, 8), (1, 8, 1), (1, 1, 8))
>>> [node.inputs for node in graph.nodes if node.op == "matmul"]
[(float32[1, 8, 2], float32[1, 2, 8])]
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, MutableMapping

from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.compiler.sizes import size_dict


def product_in(value: Value) -> list[Value]:
    """Return the product that `value` only rearranges, then those views; or else nothing."""
    chain = [value]
    while chain[0].op in ("reshape", "transpose"):
        chain.insert(0, chain[0].inputs[0])
    return chain if chain[0].op == "matmul" else []


def _operands(value: Value) -> tuple[Value, Value]:
    """Return the operands of the product in `value`, both with the summed axis as axis 1."""
    a, b = product_in(value)[0].inputs
    if a.op == "transpose" and a.attrs.order == (0, 2, 1):
        return a.inputs[0], b
    return ir.swap_axes(a, 1, 2), b


def summed_product(terms: list[Value], join: Callable[[list[Value]], Value]) -> Value:
    """Return the sum of like products, given how to `join` their operands along axis 1."""
    left, right = (join(list(operands)) for operands in zip(*map(_operands, terms)))
    total = ir.matmul(ir.swap_axes(left, 1, 2), right, terms[0].dtype)
    for view in product_in(terms[0])[1:]:
        total = view.on([total])
    return total


def joined_products(terms: list[Value]) -> list[Value]:
    """Return terms with the same sum. Products join where their operands are less to copy."""
    alike: MutableMapping[Hashable, list[Value]] = size_dict()
    for position, term in enumerate(terms):
        chain = product_in(term)
        thin = chain and sum(operand.size for operand in chain[0].inputs) < term.size
        thin = thin and all(operand.dtype == term.dtype for operand in chain[0].inputs)
        key = tuple((x.op, x.attrs, x.shape) for x in chain) if thin else str(position)
        alike.setdefault(key, []).append(term)
    joined = []
    for group in alike.values():
        if len(group) == 1:
            joined.append(group[0])
        else:
            joined.append(summed_product(group, lambda operands: ir.concatenate(operands, 1)))
    return joined
