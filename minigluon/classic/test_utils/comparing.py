"""Assertions on arrays of either kind, ours or NumPy's."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.base import bfloat16
from minigluon.classic.test_utils.tolerances import Tolerance, get_etol, get_tols

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err",
    "assert_exception",
    "checkShapes",
    "compare_ndarray_tuple",
    "locationError",
    "same",
    "same_array",
    "same_symbol_structure",
]


def on_host(array: Any) -> np.ndarray:
    host = np.asarray(array.asnumpy() if hasattr(array, "asnumpy") else array)
    return host.astype(np.float32) if host.dtype == bfloat16 else host


def same(a: Any, b: Any) -> bool:
    """Tell whether two arrays have one shape and equal elements."""
    return bool(np.array_equal(on_host(a), on_host(b)))


def checkShapes(a: Any, b: Any) -> None:
    """Fail unless two arrays have one shape."""
    if a.shape != b.shape:
        raise AssertionError(f"the shapes differ: {a.shape} and {b.shape}")


def _wrong(a: np.ndarray, b: np.ndarray, rtol: float, atol: float, equal_nan: bool) -> np.ndarray:
    if rtol == atol == 0 and "f" not in (a.dtype.kind, b.dtype.kind):
        return np.asarray(a != b)  # Floats would lose the low bits of an int64.
    return ~np.asarray(np.isclose(a, b, rtol, atol, equal_nan))


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Tell whether `|a - b| <= atol + rtol * |b|` throughout. The defaults are float64's."""
    a, b = on_host(a), on_host(b)
    if not use_broadcast:
        checkShapes(a, b)
    return not _wrong(a, b, *get_tols(0.0, 0.0, rtol, atol), equal_nan).any()


def locationError(
    a: Any, b: Any, index: Sequence[int], names: Sequence[str], maxError: bool = False
) -> str:
    """Describe the elements of two arrays at `index`."""
    index = tuple(map(int, index))
    error = "maximum error" if maxError else "error"
    return f"Location of {error}: {index}, {names[0]}={a[index]:.8f}, {names[1]}={b[index]:.8f}"


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Like `assert_almost_equal`, but the share `etol` of the elements may be wrong."""
    rtol, atol = get_tols(a, b, rtol, atol)
    a, b = np.broadcast_arrays(on_host(a), on_host(b))
    wrong = _wrong(a, b, rtol, atol, equal_nan)
    if wrong.sum() <= get_etol(etol) * wrong.size:
        return
    with np.errstate(all="ignore"):
        excess = abs(a.astype(float) - b) / (atol + rtol * abs(b.astype(float)))
    excess = np.where(wrong, np.where(np.isnan(excess), np.inf, excess), -1)
    worst = np.argsort(-excess, axis=None, kind="stable")[: min(max(mismatches[0], 1), wrong.sum())]
    places = [np.unravel_index(place, wrong.shape) for place in worst]
    lines = [
        f"{wrong.sum()} of {wrong.size} elements differ by up to {excess.max():.3g} times what "
        f"{rtol=:g} and {atol=:g} allow",
        *(locationError(a, b, place, names, not rank) for rank, place in enumerate(places)),
    ]
    raise AssertionError("\n".join(lines))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Fail unless `|a - b| <= atol + rtol * |b|` throughout.

    The tolerances default to those of the less precise dtype. Two NDArrays of one dtype never
    broadcast. The message shows the worst `mismatches[0]` elements, under `names`.
    """
    alike = hasattr(a, "asnumpy") and hasattr(b, "asnumpy") and a.dtype == b.dtype
    if alike or not use_broadcast:
        checkShapes(on_host(a), on_host(b))
    assert_almost_equal_with_err(a, b, rtol, atol, 0, names, equal_nan, mismatches)


def assert_allclose(
    a: Any, b: Any, rtol: float = 1e-07, atol: float = 0, equal_nan: bool = True
) -> None:
    """Like `assert_almost_equal`, with the defaults of NumPy's function of this name."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
) -> None:
    """Like `assert_almost_equal`, but only where neither array is NaN."""
    rtol, atol = get_tols(a, b, rtol, atol)
    a, b = on_host(a), on_host(b)
    skipped = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(skipped, 0, a), np.where(skipped, 0, b), rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Tolerance = None, atol: Tolerance = None) -> None:
    """Compare two arrays, or nested tuples of them, wherever both have one."""
    if isinstance(t1, tuple | list) and t2 is not None:
        for first, second in zip(t1, t2):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Fail unless `f(*args, **kwargs)` raises `exception_type`."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f} did not raise {exception_type}")


def same_array(array1: Any, array2: Any) -> bool:
    """Tell whether two NDArrays are the same memory, by writing to one and undoing that."""
    if not same(array1, array2):
        return False
    before = array1.copy()
    array1[:] = before == 0
    shared = same(array1, array2)
    array1[:] = before
    return shared


def same_symbol_structure(sym1: Any, sym2: Any) -> bool:
    """Tell whether two symbols apply the same operators in the same order."""
    first, second = ([node["op"] for node in json.loads(s.tojson())["nodes"]] for s in (sym1, sym2))
    return first == second
