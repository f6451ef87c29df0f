"""Rows for the operators that transformers are made of."""

import numpy as np
from op_records import EVERY, B, Call, Data, Given, Index, Row, positive
from scipy import special

QUERY, KEY, VALUE = Data(B, 4, 2, 3), Data(B, 2, 5, 3), Data(B, 2, 5, 2)
MASK, OFFSET = Index(B, 5, high=2), Index(1, low=1, high=3, dtype="int32")
INT8 = Index(2, 4, low=-3, high=4, dtype="int8")


def attention(q, k, v, mask=None, bias=None, offset=(0,), causal=False, scale=None, dropout=0):
    out = np.zeros((*q.shape[:3], v.shape[3]))
    bias = np.broadcast_to(0 if bias is None else bias, (*q.shape[:3], k.shape[2]))
    for row, head, place in np.ndindex(q.shape[:3]):
        shared = head // (q.shape[1] // k.shape[1])
        seen = [
            j
            for j in range(k.shape[2])
            if (mask is None or mask[row, j]) and not (causal and j > offset[0] + place)
        ]
        if seen:
            scores = k[row, shared, seen] @ q[row, head, place] * (scale or q.shape[3] ** -0.5)
            weights = special.softmax(scores + bias[row, head, place, seen])
            out[row, head, place] = weights @ v[row, shared, seen]
    return out


def rotary_embedding(x, angles):
    first, second = np.split(x, 2, axis=-1)
    turned = (first + 1j * second) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def update_slice(x, update, offset, axis=0):
    out, start = np.moveaxis(x.copy(), axis, 0), int(offset[0])
    out[start : start + update.shape[axis]] = np.moveaxis(update, axis, 0)
    return np.moveaxis(out, 0, axis)


def logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x, axis, keepdims=keepdims)


LOGSUMEXP = [
    Call(Data(B, 4), axis=1),
    Call(Data(2, 3, 2), axis=(0, 2), keepdims=True),
    Call(Data(2, 3)),
    Call(Given([[1000, 999], [-1000, -np.inf], [-np.inf, -np.inf]]), axis=-1),
]

# fmt: off
ROWS = [
    Row("attention", attention,
        [Call(Data(B, 2, 2, 3), KEY, VALUE, dropout=0.5),
         Call(QUERY, KEY, VALUE, causal=True, scale=0.3),
         Call(QUERY, KEY, VALUE, Index(B, 5, high=1)),
         Call(QUERY, KEY, VALUE, MASK, Data(4, 1, 5), OFFSET, causal=True)],
        {"must divide the 3": Call(Data(B, 3, 2, 3), KEY, VALUE),
         "query must have 4 axes": Call(Data(B, 2, 3), KEY, VALUE),
         "key must have shape": Call(QUERY, VALUE, VALUE),
         "value must have shape": Call(QUERY, KEY, Data(B, 2, 4, 2)),
         "mask must have shape (3, 5)": Call(QUERY, KEY, VALUE, Index(2, 5, high=2)),
         "offset must be left out": Call(QUERY, KEY, VALUE, MASK, Data(5), OFFSET)}),
    Row("rotary_embedding", rotary_embedding,
        [Call(Data(B, 2, 3, 4), Data(1, 1, 3, 2)), Call(Data(B, 2), Data(B, 1))],
        {"even size": Call(Data(2, 3), Data(1)), "broadcast": Call(Data(2, 4), Data(2, 4))}),
    Row("update_slice", update_slice,
        [Call(Data(B, 5), Data(B, 3), OFFSET, axis=1), Call(Data(4, 2), Data(1, 2), OFFSET)],
        {"does not fit": Call(Data(4), Data(4), OFFSET),
         "update must have shape": Call(Data(4, 2), Data(1, 3), OFFSET)},
        EVERY),
    Row("linear",
        lambda x, weight, bias=0, scale=1, num_hidden=2: x @ weight.T * scale + bias,
        [Call(Data(B, 3, 4), Data(2, 4), num_hidden=2),
         Call(Data(4), Data(2, 4), Data(2), num_hidden=2),
         Call(Data(B, 4), INT8, Data(2), positive(2), num_hidden=2)],
        {"weight must have shape (2, 3)": Call(Data(B, 3), Data(2, 4)),
         "not int8 with a weight_scale": Call(Data(B, 4), INT8),
         "weight_scale must have shape": Call(Data(B, 4), INT8, Data(2), Data(4))}),
    Row("RMSNorm",
        lambda x, gamma, eps=1e-6: x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gamma,
        [Call(Data(B, 2, 4), Data(4), eps=0.1), Call(Data(B, 4, low=200, high=400), Data(4))],
        {"gamma must have shape (4,)": Call(Data(B, 4), Data(3))}),
    *(Row(name, logsumexp, LOGSUMEXP, {"axis must be": Call(Data(2), axis=1)})
      for name in ("logsumexp", "np.logsumexp")),
]
# fmt: on
