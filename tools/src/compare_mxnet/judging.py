"""Finding where two outcomes of a case differ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from compare_mxnet.cases import Case, Failure, Outcome

_TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-5}  # MXNet's attributes are float32.


class Difference(NamedTuple):
    subject: str
    label: str
    aspect: str
    detail: str

    def __str__(self) -> str:
        return f"{self.subject}({self.label}) {self.aspect}: {self.detail}"


def differences(case: Case, ours: Outcome, theirs: Outcome) -> Iterator[Difference]:
    """Yield what differs. Where MXNet only fails, minigluon may do anything."""
    if isinstance(theirs, Failure):
        return
    if isinstance(ours, Failure):
        if not (case.drawn and ours.message.startswith("MXNet")):  # Invalid, and MXNet missed it.
            yield Difference(case.subject, case.label, "refused", ours.message)
    elif case.action == "surface":
        for name, parameters in theirs.items():
            found = _signature(ours[name], parameters) if name in ours else ["is missing"]
            yield from (Difference(f"{case.subject}.{name}", "", "signature", d) for d in found)
    elif ours.keys() != theirs.keys():
        alone = (sorted(a.keys() - b.keys()) for a, b in ((ours, theirs), (theirs, ours)))
        yield Difference(case.subject, case.label, "parts", "{} here, {} in MXNet".format(*alone))
    else:
        arrays = [x for x in ours.values() if isinstance(x, np.ndarray)]
        tolerance = max((_TOLERANCES.get(x.dtype.name, 0) for x in arrays), default=0)
        for aspect, value in theirs.items():
            if detail := _mismatch(aspect, ours[aspect], value, tolerance):
                yield Difference(case.subject, case.label, aspect, detail)
                return  # The later aspects mostly follow from this one.


def _mismatch(aspect: str, ours: Any, theirs: Any, tolerance: float) -> str | None:
    if isinstance(theirs, Failure):
        return None
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
        same = type(ours) is type(theirs) and ours == theirs
        return None if same else f"{ours!r:.200} here, {theirs!r:.200} in MXNet"
    for what in ("shape", "dtype"):
        if getattr(ours, what) != getattr(theirs, what):
            return f"{what} {getattr(ours, what)} here, {getattr(theirs, what)} in MXNet"
    if aspect.startswith("samples"):
        alike = (
            ours.size < 100
            or stats.ks_2samp(ours.ravel(), theirs.ravel(), method="asymp").pvalue > 1e-6
        )
        return None if alike else f"distributed around {ours.mean()} here, {theirs.mean()} in MXNet"
    if ours.dtype.kind == "f":
        finite = np.abs(theirs[np.isfinite(theirs)])
        scale = max(float(np.median(finite)), 1) if finite.size else 1
        wrong = ~np.isclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True)
    else:
        wrong = ours != theirs
    if not wrong.any():
        return None
    here, there = (np.array2string(x[wrong][:4], 200, 7) for x in (ours, theirs))
    return f"{wrong.sum()} of {wrong.size} values, {here} here, {there} in MXNet"


def _signature(ours: Any, theirs: Any) -> Iterator[str]:
    """Yield the ways in which a call that suits MXNet's parameters would not suit ours."""
    if ours is None or theirs is None:
        return
    kinds, defaults = ({p[0]: p[i] for p in ours} for i in (1, 2))
    places = [name for name, kind in kinds.items() if kind.startswith("POSITIONAL")]
    in_order = True
    for place, (name, kind, default) in enumerate(theirs):
        if kind.startswith("VAR") or name in ("out", "name", "attr"):
            in_order = False  # Nobody counts commas that far.
        elif name not in kinds and "VAR_KEYWORD" not in kinds.values():
            in_order = False
            yield f"takes no {name}"
        elif in_order and places[place : place + 1] not in ([name], []):
            in_order = False
            yield f"argument {place} is {places[place]} here, {name} in MXNet"
        elif default not in ("required", None, defaults.get(name, default)) and (
            default != "None" and defaults[name] is not None
        ):
            yield f"{name} is {defaults[name]} here, {default} in MXNet"
