"""`mx.operator`: operators written in Python, and facts about those that are built in."""

from minigluon.operator.catalogue import (
    OperatorArguments,
    get_all_registered_operators,
    get_operator_arguments,
)
from minigluon.operator.classes import CustomOp, CustomOpProp
from minigluon.operator.definition import register
from minigluon.operator.legacy import NDArrayOp, NumpyOp, PythonOp
from minigluon.support import lazy as _lazy

_OWN = (
    CustomOp, CustomOpProp, NDArrayOp, NumpyOp, OperatorArguments, PythonOp,
    get_all_registered_operators, get_operator_arguments, register,
)  # fmt: skip
_OF_CTYPES = "CFUNCTYPE POINTER Structure c_bool c_char c_char_p c_int c_void_p cast pointer"

# Programs take these from a star import of MXNet's module.
__getattr__ = _lazy.borrowing(
    __name__,
    [member.__name__ for member in _OWN],
    {
        **{name: name for name in ("collections", "ctypes", "traceback", "warnings")},
        **{name: f"ctypes:{name}" for name in _OF_CTYPES.split()},
        "Lock": "threading:Lock",
        "NDArray": "minigluon.ndarray:NDArray",
        "array": "array:array",
        "context": "minigluon.context",
        "is_np_array": "minigluon.util:is_np_array",
        "py_str": "minigluon.base:py_str",
        "symbol": "minigluon.symbol",
    },
)
