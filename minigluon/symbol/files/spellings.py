"""How MXNet's files spell our operators. Reading and writing both follow these tables.

An operator that is in none of them has one name here and there, but that `contrib.x` is
`_contrib_x` and `image.x` is `_image_x`.
"""

from __future__ import annotations

from typing import NamedTuple

from minigluon.ops.registry import OPERATORS


class Binary(NamedTuple):
    """The nodes for one of our operators that take arrays and numbers alike."""

    arrays: str
    number_right: str
    number_left: str  # Like `number_right`, it takes the array first.


def _commuting(name: str, stem: str | None = None) -> Binary:
    return Binary(f"broadcast_{name}", f"_{stem or name}_scalar", f"_{stem or name}_scalar")


def _ordered(name: str, stem: str | None = None) -> Binary:
    return Binary(f"broadcast_{name}", f"_{stem or name}_scalar", f"_r{stem or name}_scalar")


def _comparing(name: str, mirrored: str) -> Binary:
    return Binary(f"broadcast_{name}", f"_{name}_scalar", f"_{mirrored}_scalar")


BINARY = {
    "add": _commuting("add", "plus"),
    "subtract": _ordered("sub", "minus"),
    "multiply": _commuting("mul"),
    "divide": _ordered("div"),
    "modulo": _ordered("mod"),
    "power": _ordered("power"),
    "greater": _comparing("greater", "lesser"),
    "greater_equal": _comparing("greater_equal", "lesser_equal"),
    "lesser": _comparing("lesser", "greater"),
    "lesser_equal": _comparing("lesser_equal", "greater_equal"),
    **{name: _commuting(name) for name in ("maximum", "minimum", "hypot", "equal", "not_equal")},
    **{name: _commuting(name) for name in ("logical_and", "logical_or", "logical_xor")},
}

_FAMILIES = ("gamma", "poisson", "negative_binomial", "generalized_negative_binomial")
# Samplers are one node for parameters that are numbers, and another for arrays.
SAMPLERS = {
    "random.uniform": ("_random_uniform", "_sample_uniform"),
    "random.normal": ("_random_normal", "_sample_normal"),
    "random_exponential": ("_random_exponential", "_sample_exponential"),
    **{f"random.{name}": (f"_random_{name}", f"_sample_{name}") for name in _FAMILIES},
}

_UNDERSCORED = ("zeros", "ones", "full", "arange", "linspace", "eye", "split_v2")
RENAMED = {
    "sparse.retain": "_sparse_retain",
    "sparse.adagrad_update": "_sparse_adagrad_update",
    "contrib.adamw_update": "_adamw_update",
    "contrib.mp_adamw_update": "_mp_adamw_update",
    **{name: f"_{name}" for name in _UNDERSCORED},
    "_rnn_param_concat": "_rnn_param_concat",
    "identity": "_copy",
    "_histogram": "_histogram",
    "_sample_unique_zipfian": "_sample_unique_zipfian",
    "ravel_multi_index": "_ravel_multi_index",
    "sample_normal": "_sample_normal",
    "unravel_index": "_unravel_index",
    **{f"random.{name}_like": f"_random_{name}_like" for name in _FAMILIES},
    "random.exponential_like": "_random_exponential_like",
    "random.multinomial": "_sample_multinomial",
    "random.normal_like": "_random_normal_like",
    "random.randint": "_random_randint",
    "random.shuffle": "_shuffle",
    "random.uniform_like": "_random_uniform_like",
}
_PRIVATE_FAMILIES = ("linalg_", "random_pdf_")  # Their nodes start with an underscore.
COUNTS = ("num_args", "num_arrays", "num_outputs")  # How a node says how many inputs it has.
RENAMED_ATTRIBUTES = {("full", "val"): "value"}

# Further names that only files from MXNet have. Its `_mod` does not broadcast; ours is a superset.
_SAME_SHAPE = [name for name in BINARY if name not in ("add", "subtract", "multiply", "divide")]
READ_ONLY = {
    **{BINARY[name].arrays.removeprefix("broadcast"): name for name in _SAME_SHAPE},
    **dict.fromkeys(("_plus", "_add", "_grad_add"), "elemwise_add"),
    **dict.fromkeys(("_minus", "_sub"), "elemwise_sub"),
    "_mul": "elemwise_mul",
    "_div": "elemwise_div",
    "_np_cumsum": "cumsum",
    "_zeros_without_dtype": "zeros",
    "BatchNorm_v1": "BatchNorm",
    "Convolution_v1": "Convolution",
    "CuDNNBatchNorm": "BatchNorm",
    **{
        name: f"contrib.{name}" for name in ("MultiBoxDetection", "MultiBoxPrior", "MultiBoxTarget")
    },
    "Pooling_v1": "Pooling",
    "Softmax": "SoftmaxOutput",
}


def is_in_files(name: str) -> bool:
    """Tell whether a file may hold the operator `name`. Most private ones hold Python objects."""
    if name.startswith("np."):
        return False  # See `numpy.files`.
    return name in OPERATORS and (not name.startswith("_") or name in RENAMED)


def mxnet_name(name: str) -> str:
    """Return the node for an operator that is neither in `BINARY` nor in `SAMPLERS`."""
    if name.startswith(_PRIVATE_FAMILIES):
        return f"_{name}"
    return RENAMED.get(name, name.replace("contrib.", "_contrib_").replace("image.", "_image_"))


_OUR_NAMES = {
    **{theirs: ours for ours, theirs in RENAMED.items()},
    **{theirs: ours for ours, nodes in SAMPLERS.items() for theirs in nodes},
    **READ_ONLY,
}
# For each node with a `scalar` attribute: our operator, and the argument that the number is.
NUMBER_NODES = {
    **{row.number_left: (name, "lhs") for name, row in BINARY.items()},
    **{row.number_right: (name, "rhs") for name, row in BINARY.items()},
}
# Before 0.9, MXNet wrote `_PlusScalar` for `_plus_scalar`.
_MODERN = {name.replace("_", ""): name for name in (*NUMBER_NODES, *READ_ONLY) if name[0] == "_"}


def modern_name(name: str) -> str:
    return _MODERN.get(name.replace("_", "").lower(), name) if name.startswith("_") else name


def our_name(name: str) -> str:
    """Return the operator for a node that is not in `NUMBER_NODES`."""
    if name[1:].startswith(_PRIVATE_FAMILIES):
        return name[1:]
    return _OUR_NAMES.get(name, name.replace("_contrib_", "contrib.").replace("_image_", "image."))
