"""Rows for the operators on sequences. The references take one sample at a time."""

import itertools

import numpy as np
from op_records import EVERY, B, Call, Data, Index, Row
from scipy import special


class Listed(Index):
    """Chosen whole numbers in a dtype of their own, one row for each sample of the batch."""

    def __init__(self, *rows, dtype="float32"):
        self.values, self.dtype = np.array(rows), dtype
        self.shape = (B, *self.values.shape[1:])

    def draw(self, rng, shape, dtype):
        return self.values[: shape[0]]


def samples(x, lengths, axis):
    """Return a copy of `x`, batch first, and each sample's length."""
    x = np.moveaxis(x, axis, 1).copy()
    lengths = np.full(len(x), x.shape[1]) if lengths is None else lengths
    return x, np.clip(lengths, 0, x.shape[1]).astype(int)


def sequence_mask(x, lengths=None, use_sequence_length=False, value=0, axis=0):
    x, lengths = samples(x, lengths, axis)
    for sample, length in zip(x, lengths):
        sample[length:] = value
    return np.moveaxis(x, 1, axis)


def sequence_reverse(x, lengths=None, use_sequence_length=False, axis=0):
    x, lengths = samples(x, lengths, axis)
    for sample, length in zip(x, lengths):
        sample[:length] = sample[:length][::-1].copy()
    return np.moveaxis(x, 1, axis)


def sequence_last(x, lengths=None, use_sequence_length=False, axis=0):
    x, lengths = samples(x, lengths, axis)
    last = np.zeros((len(x), *x.shape[2:]))
    for row in np.flatnonzero(lengths):
        last[row] = x[row, lengths[row] - 1]
    return last


def sequence_row(name, reference, *more):
    on = {"use_sequence_length": True}
    calls = [
        Call(Data(4, B, 2), Listed(4, 1, 2), **on),
        Call(Data(B, 4), Listed(0, 9, 3, dtype="int32"), axis=1, **on),
        Call(Data(4, B)),
    ]
    bad = {
        "sequence_length must have shape (3,)": Call(Data(4, B), Index(4, high=4), **on),
        "sequence_length is required": Call(Data(4, B), **on),
        "must be left out with use_sequence_length=False": Call(Data(4, B), Listed(1, 1, 1)),
        "axis must be 0": Call(Data(4, B, 2), axis=2),
        "2 or more axes": Call(Data(4)),
    }
    return Row(name, reference, [*calls, *more], bad, EVERY)


def parts(x, heads, count):
    """Return each part as (time, batch, heads, width)."""
    split = x.reshape(*x.shape[:2], heads, count, x.shape[2] // (heads * count))
    return [split[:, :, :, i] for i in range(count)]


def scores(queries, keys):
    found = np.einsum("qbhw,kbhw->bhqk", queries, keys) / np.sqrt(keys.shape[3])
    return found.reshape(-1, len(queries), len(keys))


def mixed(attention, values):
    keys, batch, heads, width = values.shape
    count = attention.shape[1]
    found = np.einsum("bhqk,kbhw->qbhw", attention.reshape(batch, heads, count, keys), values)
    return found.reshape(count, batch, heads * width)


def ctc_loss(x, labels, data_lengths=None, label_lengths=None, blank_label="first", **switches):
    """Add up every path, one by one."""
    if switches == {"use_label_lengths": True}:
        data_lengths, label_lengths = None, data_lengths if label_lengths is None else label_lengths
    x, steps = samples(x, data_lengths, 0)
    blank, padding = (0, 0) if blank_label == "first" else (x.shape[2] - 1, -1)
    losses = np.zeros(len(x))
    for row, chances in enumerate(special.softmax(x, 2)):
        due = list(itertools.takewhile(lambda label: label != padding, labels[row]))
        due = due if label_lengths is None else list(labels[row, : int(label_lengths[row])])
        total = sum(
            np.prod([chances[step, symbol] for step, symbol in enumerate(path)])
            for path in itertools.product(range(x.shape[2]), repeat=steps[row])
            if [symbol for symbol, _ in itertools.groupby(path) if symbol != blank] == due
        )
        losses[row] = -np.log(total) if total else np.inf
    return losses


def rnn(
    x, flat, *more, mode, state_size, num_layers, bidirectional=False, p=0, state_outputs=False,
    projection_size=None, lstm_state_clip_min=-np.inf, lstm_state_clip_max=np.inf,
    use_sequence_length=False,
):  # fmt: skip
    directions, width = 1 + bidirectional, projection_size or state_size
    rows, units = {"lstm": 4, "gru": 3}.get(mode, 1) * state_size, num_layers * directions
    numbers, weights = iter(flat), []

    def take(*shape):
        return np.fromiter(numbers, float, np.prod(shape)).reshape(shape)

    for unit in range(units):
        w, u = (
            take(rows, x.shape[2] if unit < directions else directions * width),
            take(rows, width),
        )
        weights.append((w, u, take(width, state_size) if projection_size else np.eye(width)))
    biases = [(take(rows), take(rows)) for _ in range(units)]
    states = [state.copy() for state in more[: 1 + (mode == "lstm")]]
    x, lengths = samples(x, more[-1] if use_sequence_length else None, 0)
    for layer in range(num_layers):
        y = np.zeros((*x.shape[:2], directions, width))
        for row, direction in np.ndindex(len(x), directions):
            unit = layer * directions + direction
            (w, u, projection), (b, d) = weights[unit], biases[unit]
            h, c = states[0][unit, row], states[-1][unit, row]
            for step in range(lengths[row])[:: -1 if direction else 1]:
                outer, inner = w @ x[row, step] + b, u @ h + d
                if mode == "lstm":
                    i, f, g, o = np.split(outer + inner, 4)
                    c[:] = special.expit(f) * c + special.expit(i) * np.tanh(g)
                    c[:] = np.clip(c, lstm_state_clip_min, lstm_state_clip_max)
                    h[:] = projection @ (special.expit(o) * np.tanh(c))
                elif mode == "gru":
                    r, z, _ = np.split(special.expit(outer + inner), 3)
                    h[:] = z * h + (1 - z) * np.tanh(outer[-state_size:] + r * inner[-state_size:])
                else:
                    h[:] = np.tanh(outer + inner) if mode == "rnn_tanh" else (outer + inner).clip(0)
                y[row, step, direction] = h
        x = y.reshape(*x.shape[:2], directions * width)
    return [x.swapaxes(0, 1), *states] if state_outputs else x.swapaxes(0, 1)


def small(*shape):
    return Data(*shape, low=-0.7, high=0.7)


STEPS, STATE = Data(3, B, 2), Data(1, B, 2)
ONE = {"state_size": 2, "num_layers": 1}
PADDED = {"use_sequence_length": True, "state_outputs": True}
SCORES, LABELS = Data(3, B, 3), Listed([1, 2], [2, 2], [1, 0])

ROWS = [
    sequence_row("SequenceLast", sequence_last),
    sequence_row("SequenceReverse", sequence_reverse),
    sequence_row(
        "SequenceMask",
        sequence_mask,
        Call(Data(4, B), Listed(-1, 2, 4, dtype="int64"), use_sequence_length=True, value=3),
    ),
    Row(
        "contrib.interleaved_matmul_selfatt_qk",
        lambda x, heads: scores(*parts(x, heads, 3)[:2]),
        [Call(Data(4, B, 12), heads=2)],
        {
            "positive multiple of 6": Call(Data(4, B, 8), heads=2),
            "heads must be": Call(Data(4, B, 6), heads=0),
        },
    ),
    Row(
        "contrib.interleaved_matmul_selfatt_valatt",
        lambda x, attention, heads: mixed(attention, parts(x, heads, 3)[2]),
        [Call(Data(4, 3, 12), Data(6, 4, 4), heads=2)],
        {"attention must have shape (6, 4, 4)": Call(Data(4, 3, 12), Data(3, 4, 4), heads=2)},
    ),
    Row(
        "contrib.interleaved_matmul_encdec_qk",
        lambda queries, x, heads: scores(parts(queries, heads, 1)[0], parts(x, heads, 2)[0]),
        [Call(Data(5, B, 4), Data(4, B, 8), heads=2)],
        {"keys_values must have shape (4, 3, 8)": Call(Data(5, 3, 4), Data(4, 2, 8), heads=2)},
    ),
    Row(
        "contrib.interleaved_matmul_encdec_valatt",
        lambda x, attention, heads: mixed(attention, parts(x, heads, 2)[1]),
        [Call(Data(4, 3, 8), Data(6, 5, 4), heads=2)],
        {"attention must have shape (6, 5, 4)": Call(Data(4, 3, 8), Data(6, 5, 3), heads=2)},
    ),
    Row(
        "CTCLoss",
        ctc_loss,
        [
            Call(SCORES, LABELS),
            Call(
                SCORES,
                Listed([0, 0], [1, 1], [-1, -1], dtype="int32"),
                Listed(3, 3, 2),
                use_data_lengths=True,
                blank_label="last",
            ),
            Call(SCORES, LABELS, None, Listed(1, 2, 0), use_label_lengths=True),
        ],
        {
            "a label is the blank, 0, or outside": Call(SCORES, Listed([1], [3], [1])),
            "a label is the blank, 2": Call(SCORES, LABELS, blank_label="last"),
            "label must have shape (3, 2)": Call(SCORES, Index(2, 2, high=2)),
            "data_lengths is required": Call(SCORES, LABELS, use_data_lengths=True),
            "a class beside the blank": Call(Data(3, B, 1), LABELS),
        },
    ),
    Row(
        "RNN",
        rnn,
        [
            Call(STEPS, small(48), STATE, STATE, mode="lstm", state_outputs=True, **ONE),
            Call(STEPS, small(36), STATE, None, Listed(3, 0, 2), mode="gru", **ONE, **PADDED),
            Call(STEPS, small(12), STATE, mode="rnn_relu", p=0.5, **ONE),
            Call(
                *(STEPS, small(20), Data(4, B, 1)),
                mode="rnn_tanh",
                state_size=1,
                num_layers=2,
                bidirectional=True,
            ),
            Call(
                *(STEPS, small(84), Data(2, B, 1), Data(2, B, 2), Listed(1, 7, 2, dtype="int32")),
                mode="lstm",
                bidirectional=True,
                projection_size=1,
                **ONE,
                **PADDED,
                lstm_state_clip_min=-0.5,
                lstm_state_clip_max=0.75,
            ),
        ],
        {
            "which suits an input size of 3": Call(STEPS, small(14), STATE, mode="rnn_tanh", **ONE),
            "state must have shape (1, 3, 2)": Call(STEPS, small(36), STEPS, mode="gru", **ONE),
            "state_cell is required": Call(STEPS, small(48), STATE, mode="lstm", **ONE),
            "state is float16[1, 3, 2] but data is float32": Call(
                STEPS, small(36), Index(1, 3, 2, high=1, dtype="float16"), mode="gru", **ONE
            ),
            "parameters is float64[36] but data is float32": Call(
                STEPS, Index(36, high=1, dtype="float64"), STATE, mode="gru", **ONE
            ),
            "projection_size needs mode='lstm'": Call(
                STEPS, small(36), STATE, mode="gru", projection_size=1, **ONE
            ),
            "clipping the state needs mode='lstm'": Call(
                STEPS, small(36), STATE, mode="gru", lstm_state_clip_max=1, **ONE
            ),
            "mode is required": Call(STEPS, small(36), STATE, **ONE),
        },
    ),
]
