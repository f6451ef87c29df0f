"""The likelihood of a marked Hawkes process whose events excite only their own kind."""

from __future__ import annotations

from minigluon.base import int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.indexing import as_integers
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index


@operator("contrib.hawkesll", outputs=2)
def hawkes_log_likelihood(
    lda: Value,
    alpha: Value,
    beta: Value,
    state: Value,
    lags: Value,
    marks: Index,
    valid_length: Index,
    max_time: Value,
) -> list[Value]:
    """Return each sequence's log-likelihood up to `max_time`, and its `state` at that time.

    Mark k has the intensity `lda[k] + alpha[k] * beta[k] * state[k]`. Its state decays at the rate
    `beta[k]`, and each of its events adds 1. `lda` and `state` are (batch, marks); `lags`, the
    times between events, and `marks` are (batch, events).
    """
    batch, kinds = checks.with_axes(checks.floating(lda, "lda"), 2, "lda").shape
    events = checks.with_axes(lags, 2, "lags").shape[1]
    for name, x, shape in [
        ("alpha", alpha, (kinds,)),
        ("beta", beta, (kinds,)),
        ("state", state, lda.shape),
        ("lags", lags, (batch, events)),
        ("marks", marks, lags.shape),
        ("valid_length", valid_length, (batch,)),
        ("max_time", max_time, (batch,)),
    ]:
        checks.shaped(x, shape, name)
    dtype = ir.common_dtype(lda, alpha, beta, state, lags, max_time)
    base, alpha, beta, start, lags = map(ir.widen, (lda, alpha, beta, state, lags))

    def by_event(x: Value) -> Value:
        return ir.reshape(ir.swap_axes(x, 0, 1), (events, batch, 1))

    valid = by_event(ir.positions(lags, 1) < ir.along(ir.cast(valid_length, int64), 0, 2))
    waits, index = ir.where(valid, by_event(lags), 0), by_event(as_integers(marks, kinds))
    index = ir.require(index, ~valid | (index >= 0) & (index < kinds), "a mark is out of range")
    hot = valid & apply("eq", ir.iota(kinds, index.dtype), index)
    jumps = ir.cast(hot, base.dtype)

    def step(carries: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        before = carries[0] * slices[0]
        return [before + slices[1]], [before]

    (last,), (states,) = ir.scan(step, [start], [apply("exp", -beta * waits), jumps])
    logs = apply("log", ir.where(hot, base + alpha * beta * states, 1))
    horizon = ir.along(ir.widen(max_time), 0, 2)
    end = last * apply("exp", beta * (ir.reduce("sum", waits, [0]) - horizon))
    expected = base * horizon + alpha * (start + ir.reduce("sum", jumps, [0]) - end)
    total = ir.reduce("sum", ir.reduce("sum", logs, [0]) - expected, [2])
    return [ir.cast(ir.reshape(total, (batch,)), dtype), ir.cast(ir.reshape(end, lda.shape), dtype)]
