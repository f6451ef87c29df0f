"""`mx.np`: NumPy's interface, with devices, gradients and fused kernels.

>>> from minigluon import autograd, np
>>> x = np.array([1, 2, 3])
>>> x.attach_grad()
>>> with autograd.record():
...     y = np.dot(x, x)
>>> y.backward()
>>> y, x.grad
(array(14.), array([2., 4., 6.]))
"""

import inspect as _inspect
from typing import TYPE_CHECKING, Any

import numpy as _numpy

from minigluon.numpy import creation as _creation
from minigluon.numpy import linalg, random
from minigluon.numpy import methods as _methods  # noqa: F401
from minigluon.numpy import nans as _nans
from minigluon.numpy import on_host as _on_host
from minigluon.numpy import polynomials as _polynomials
from minigluon.numpy import products as _products
from minigluon.numpy import selecting as _selecting
from minigluon.numpy import shaping as _shaping
from minigluon.numpy import signals as _signals
from minigluon.numpy import statistics as _statistics
from minigluon.numpy import ufuncs as _ufuncs
from minigluon.numpy.arrays import _Symbol as _Symbol
from minigluon.numpy.arrays import array, asarray, ndarray

_SHARED = "e finfo float16 float32 float64 iinfo inf int8 int32 int64 nan newaxis pi uint8 bool_"
_MODULES = (
    _creation,
    _nans,
    _on_host,
    _polynomials,
    _products,
    _selecting,
    _shaping,
    _signals,
    _statistics,
)
_HELPERS = (
    "borrowed",
    "compute",
    "einsum_labels",
    "in_place_of_numpys",
    "quantiles",
    "where_a_gradient_is_due",
)
_names: dict[str, Any] = {
    **{name: getattr(_numpy, name) for name in (*_SHARED.split(), "dtype", "set_printoptions")},
    **{"bool": _numpy.bool_, "PZERO": 0.0, "NZERO": -0.0},
    **{"NAN": _numpy.nan, "NaN": _numpy.nan, "PINF": _numpy.inf, "NINF": -_numpy.inf},
    **{name: _on_host.borrowed(getattr(_numpy, name)) for name in _on_host.BORROWED.split()},
    **_ufuncs.FUNCTIONS,
    **{
        name: function
        for module in _MODULES
        for name, function in _inspect.getmembers(module, _inspect.isfunction)
        if function.__module__ == module.__name__ and name[0] != "_" and name not in _HELPERS
    },
}
globals().update(_names)

__all__ = ["array", "asarray", "linalg", "ndarray", "random"]
__all__ += _names


def __getattr__(name: str) -> Any:
    raise AttributeError(f"mx.np has no {name!r}. NumPy's own functions take x.asnumpy().")


if TYPE_CHECKING:
    from minigluon.numpy.hints import *  # noqa: F403
