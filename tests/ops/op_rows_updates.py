"""Rows for the update operators. tests/optimizer follows their states over several steps."""

import numpy as np
from op_records import Call, Fixed, Row, State

W, S, ONE = Fixed(3, 2), State(3, 2, low=0.5), Fixed(1, low=0.5)
LARGE = State(3, 2, low=9, high=10)
COMMON = {"wd": 0.25, "rescale_grad": 0.5, "clip_gradient": 0.6}


def clip(x):
    return np.clip(x, -0.6, 0.6)


def descent(w, g):
    return clip(g / 2) + w / 4


def decayed(w, g):
    return clip(g / 2 + w / 4)


def adam_direction(g, m, v, epsilon, first=1, second=1):
    return (0.9 * m + 0.1 * g) / first / (np.sqrt((0.999 * v + 0.001 * g * g) / second) + epsilon)


def sgd(w, g, m=0):
    return w + 0.8 * m - 0.1 * descent(w, g)


def nag(w, g, m):
    return w + 0.64 * m - 0.18 * descent(w, g)


def rmsprop(w, g, n, mean=None, delta=0):
    d = decayed(w, g)
    center = 0 if mean is None else 0.95 * mean + 0.05 * d
    return w + 0.9 * delta - 0.1 * d / np.sqrt(0.95 * n + 0.05 * d * d - center**2 + 1e-8)


def ftrl(w, g, z, n):
    root = np.sqrt(n + clip(g / 2) ** 2)
    z = z + clip(g / 2) - (root - np.sqrt(n)) * w / 0.1
    return (abs(z) > 0.01) * (0.01 * np.sign(z) - z) / ((1 + root) / 0.1 + 0.25)


def ftml(w, g, d, v, z):
    new = (1 - 0.6**2) / 0.1 * (np.sqrt((0.999 * v + 0.001 * g * g) / (1 - 0.999**2)) + 1e-8)
    return -(0.6 * z + 0.4 * g - (new - 0.6 * d) * w) / new


def adagrad(w, g, h):
    return w - 0.1 * (clip(g / 2) / np.sqrt(h + clip(g / 2) ** 2 + 1e-7) + w / 4)


def lamb_direction(w, g, m, v):
    return adam_direction(clip(g / 2), m, v, 1e-6, 1 - 0.9**2, 1 - 0.999**2) + w / 4


def lamb_step(w, g, r1, r2):
    return w - 0.1 * np.minimum(r1, 1) / r2 * g


def adamw(w, g, m, v, scale):
    return w - 0.5 * (0.1 * adam_direction(g * scale, m, v, 1e-8) + w / 4)


def row(name, formula, *inputs, **attributes):
    bad = {"shape": Call(inputs[0], Fixed(5), *inputs[2:], **attributes)}
    return Row(name, lambda *x, **_: formula(*x), [Call(*inputs, **attributes)], bad, slopes=False)


def through_a_copy(formula, at):
    return lambda *x: formula(x[at], *x[1:at], *x[at + 1 :])


def rows(name, formula, *inputs, at=None, **attributes):
    """The rows of an operator and of its "mp" form, whose float32 copy is argument `at`."""
    at = at or len(inputs)
    group, dot, stem = name.rpartition(".")
    with_copy = *inputs[:at], S, *inputs[at:]
    return [
        row(name, formula, *inputs, **attributes),
        row(f"{group}{dot}mp_{stem}", through_a_copy(formula, at), *with_copy, **attributes),
    ]


def multi_row(preloaded, master, momentum):
    name = f"{'preloaded_' * preloaded}multi_{'mp_' * master}sgd_{'mom_' * momentum}update"
    group = [W, W, *[S] * (master + momentum)]
    rates = {} if preloaded else {"lrs": (0.1, 0.2), "wds": (0.3, 0.4)}
    inputs = [*group, *group, *[Fixed(2, low=0, high=1)] * 2 * preloaded]

    def reference(*x, lrs=None, wds=None, **_):
        lrs, wds = x[-2:] if preloaded else (lrs, wds)
        groups = x[: len(group)], x[len(group) : 2 * len(group)]
        return [
            (1 - lr * wd) * each[-master] - lr * each[1] + (0.8 * each[2] if momentum else 0)
            for each, lr, wd in zip(groups, lrs, wds)
        ]

    options = {"num_weights": 2, **rates, **({"momentum": 0.8} if momentum else {})}
    bad = {"num_weights is 2": Call(*inputs[1:], **options)}
    return Row(name, reference, [Call(*inputs, **options)], bad, slopes=False)


STEP, BOTH = {"lr": 0.1, **COMMON}, (False, True)
POSITIVE = Fixed(3, low=0.5)
ROWS = [
    *rows("sgd_update", sgd, W, W, **STEP),
    *rows("sgd_mom_update", sgd, W, W, S, momentum=0.8, **STEP),
    *rows("nag_mom_update", nag, W, W, S, momentum=0.8, **STEP),
    *rows("lamb_update_phase1", lamb_direction, W, W, S, S, t=2, **COMMON),
    *rows("lamb_update_phase2", lamb_step, W, W, ONE, ONE, lr=0.1, upper_bound=1),
    *rows("contrib.adamw_update", adamw, W, W, S, S, ONE, at=4, lr=0.1, eta=0.5, wd=0.25),
    row("signsgd_update", lambda w, g: w - 0.1 * (np.sign(g) + w / 4), W, W, **STEP),
    row("signum_update", lambda w, g, m: w - 0.1 * np.sign(descent(w, g)), W, W, S, **STEP),
    row(
        "adam_update",
        lambda w, g, *s: w - 0.1 * adam_direction(decayed(w, g), *s, 1e-8),
        W,
        W,
        S,
        S,
        **STEP,
    ),
    row("rmsprop_update", rmsprop, W, W, S, **STEP),
    row("rmspropalex_update", rmsprop, W, W, LARGE, S, S, **STEP),
    row("ftrl_update", ftrl, W, W, S, S, **STEP),
    row("ftml_update", ftml, W, W, S, S, S, lr=0.1, t=2),
    row("sparse.adagrad_update", adagrad, W, W, S, **STEP),
    row(
        "contrib.group_adagrad_update",
        lambda w, g, h: w - 0.1 * g / np.sqrt(h + (g * g).mean(1, keepdims=True) + 1e-5),
        W,
        W,
        State(3, 1, low=0.5),
        lr=0.1,
    ),
    row(
        "multi_lars",
        lambda lr, w, g, wd,: lr * 0.5 * w**0.5 / (g**0.5 + wd * w**0.5 + 0.1),
        *[POSITIVE] * 4,
        eta=0.5,
        eps=0.1,
    ),
    *(multi_row(a, b, c) for a in BOTH for b in BOTH for c in BOTH),
]
