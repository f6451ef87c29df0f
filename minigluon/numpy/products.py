"""The functions of `mx.np` that sum products."""

from __future__ import annotations

import itertools
import string
from collections import Counter
from typing import Any

import numpy as np

from minigluon.base import MXNetValueError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.numpy import operators
from minigluon.numpy.arrays import call, into, is_untyped, together
from minigluon.numpy.on_host import in_place_of_numpys
from minigluon.numpy.shaping import moveaxis, pad, ravel, stack
from minigluon.ops import reductions, shapes, slicing
from minigluon.ops.registry import operator

Labels = list[str | int]  # A letter for each axis or, under an ellipsis, its place from the right.


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """Sum products over the last axis of `a` and the last but one of `b`, or its only one."""
    return into(out, call("np.dot", *together(a, b)))


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """Multiply the matrices in the last two axes. The other axes broadcast."""
    return into(out, call("np.matmul", *together(a, b)))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sum products over two lists of axes, or the last `axes` of `a` and the first of `b`."""
    if isinstance(axes, int | np.integer):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    return call("np.tensordot", *together(a, b), *axes)


def inner(a: Any, b: Any) -> Any:
    """Sum products over the last axis of each. A `sym.var` must have one."""
    a, b = together(a, b)
    return tensordot(a, b, (-1, -1) if is_untyped(a) or (a.ndim and b.ndim) else 0)


def outer(a: Any, b: Any) -> Any:
    """Return the matrix of each element of `a` times each of `b`."""
    a, b = together(a, b)
    return a.reshape(-1, 1) * b.reshape(1, -1)


def vdot(a: Any, b: Any) -> Any:
    """Return the `dot` of the flattened arrays."""
    return dot(*map(ravel, together(a, b)))


@in_place_of_numpys
def kron(a: Any, b: Any) -> Any:
    """Return the array of blocks, each of which is `b` times one element of `a`."""
    a, b = together(a, b)
    pairs = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    left = a.reshape([size for m, _ in pairs for size in (m, 1)])
    right = b.reshape([size for _, n in pairs for size in (1, n)])
    return (left * right).reshape([m * n for m, n in pairs])


@in_place_of_numpys
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """Return the cross products of vectors of three elements. Two stand for three with a last 0.

    If both have two, the result is only its last element.
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = (moveaxis(x, at, -1) for x, at in zip(together(a, b), (axisa, axisb)))
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise MXNetValueError(f"cross: needs vectors of 2 or 3, got {a.shape} and {b.shape}")
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = (pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in (a, b))
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axisc)


def einsum(*operands: Any, out: Any = None, optimize: Any = False) -> Any:
    """Sum products as a string of subscripts says, such as "ij,jk->ik".

    Each pair of operands becomes one matrix product. `optimize` is a hint, and changes nothing.
    """
    subscripts, *arrays = operands
    return into(out, call("np.einsum", *together(*arrays), subscripts=subscripts))


def _labels(term: str, ndim: int) -> Labels:
    before, dots, after = term.partition("...")
    spare = ndim - len(before + after)
    if not set(before + after) <= set(string.ascii_letters) or spare < 0 or (spare and not dots):
        raise MXNetValueError(f"the subscripts {term!r} do not suit {ndim} axes")
    return [*before, *range(-spare, 0), *after]


def einsum_labels(subscripts: str, ndims: list[int]) -> tuple[list[Labels], Labels]:
    """Return the labels of each operand's axes, and of the result's. Dots become numbers."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(ndims):
        raise MXNetValueError(f"the subscripts {subscripts!r} do not suit {len(ndims)} arrays")
    terms = [_labels(term, ndim) for term, ndim in zip(given.split(","), ndims)]
    known = {label for term in terms for label in term}
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    spare = sum(isinstance(label, int) for label in known) if "..." in wanted else 0
    final = _labels(wanted, len(wanted.replace("...", "")) + spare)
    if len(set(final)) < len(final) or not set(final) <= known:
        raise MXNetValueError(f"each of the subscripts {wanted!r} must be an input's, and once")
    return terms, final


def _without_repeats(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """Take the diagonal wherever a label is there twice."""
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise MXNetValueError(f"the axes {label!r} of {x} must have one size")
            x = slicing.diag(x, 0, first, second)
            labels = [*(each for i, each in enumerate(labels) if i not in (first, second)), label]
    return x, labels


def _keeping(x: Value, labels: Labels, needed: set[Any]) -> tuple[Value, Labels]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    total = shapes.squeeze(reductions.reduce("sum", x, axes), axes)
    return total, [label for label in labels if label in needed]


@operator("np.einsum", dtypes=lambda settings, inputs: [operators.promoted(inputs)])
def _einsum(
    *data: Value, subscripts: str, num_args: int | None = None, optimize: bool = False
) -> Value:
    given, final = einsum_labels(subscripts, [x.ndim for x in data])
    terms = [_without_repeats(x, labels) for x, labels in zip(data, given)]
    lengths: dict[Any, tuple[int, ...]] = {}
    for x, labels in terms:
        for label, n in zip(labels, x.shape):
            lengths[label] = ir.broadcast_shapes(lengths.get(label, ()), (n,))
    terms = [(ir.broadcast_to(x, tuple(lengths[k][0] for k in own)), own) for x, own in terms]

    x, labels = terms.pop(0)
    while terms:
        # An operand that shares a label goes first, since an outer product is large.
        y, others = terms.pop(
            max(range(len(terms)), key=lambda i: bool({*terms[i][1]} & {*labels}))
        )
        later = {*final, *(label for _, own in terms for label in own)}
        x, labels = _keeping(x, labels, later | {*others})
        y, others = _keeping(y, others, later | {*labels})
        pairs = {k: (labels.index(k), others.index(k)) for k in labels if k in others}
        batch = {k: pair for k, pair in pairs.items() if k in later}
        summed = [pair for k, pair in pairs.items() if k not in later]
        x = operators.contract(x, y, summed, list(batch.values()))
        labels = [*batch, *(label for label in labels + others if label not in pairs)]
    x, labels = _keeping(x, labels, set(final))
    return ir.transpose(x, [labels.index(label) for label in final])
