"""How MXNet's symbol files spell the operators of `mx.np`. Reading and writing follow one table."""

from __future__ import annotations

from typing import Any

from minigluon.base import FLOATS, MAX_AXES, DType, MXNetError, float32, float64, int64
from minigluon.numpy import compounds, operators, ufuncs  # noqa: F401 (`compounds` fills the table)
from minigluon.ops import scalars
from minigluon.ops.registry import OPERATORS
from minigluon.symbol.files.rewriting import Call, Link, rewrite


def _prefixed(prefix: str, names: str) -> dict[str, str]:
    return {name: prefix + name for name in names.split()}


_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_MIRRORED |= {right: left for left, right in _MIRRORED.items()}
_ORDERED = ("subtract", "true_divide", "mod", "power", "arctan2", "ldexp", "copysign")
_CLASSIC_PAIRS = {"maximum": "broadcast_maximum", "minimum": "broadcast_minimum"}
_NOT_IN_MXNET: tuple[str, ...] = (
    "fabs",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "gcd",
    "heaviside",
)
_NOT_IN_MXNET += ("logical_and", "logical_or", "logical_xor")

# Each name on the left stands for the operator `np.<name>`.
_NODES = {
    **{n: f"_npi_{n}" for n in (*ufuncs.UNARY, *ufuncs.BINARY) if n not in _NOT_IN_MXNET},
    **_prefixed("_npi_", "argmax argmin around broadcast_to concatenate einsum flip full_like"),
    **_prefixed("_npi_", "matmul mean ones stack std tensordot tril var where zeros"),
    **_prefixed("_np_", "all any cumsum dot max min moveaxis prod reshape squeeze sum transpose"),
    **_prefixed("_npi_", "column_stack diff dstack hstack nan_to_num pad rot90 vstack"),
    **_prefixed("_np_", "atleast_1d atleast_2d atleast_3d diagflat roll trace"),
    **_prefixed("_npx_", "constraint_check relu sigmoid"),
    **_prefixed("", "BlockGrad Cast SwapAxis erf erfinv gamma gammaln gather_nd pick repeat"),
    **_prefixed("", "reshape_like smooth_l1 take tile"),
    **_CLASSIC_PAIRS,
    "coded_reshape": "_npx_reshape",
    "full": "_full",
    "linalg.det": "_linalg_det",
    "linalg.pinv": "_npi_pinv",
    "linalg.slogdet": "_linalg_slogdet",
    "linalg.svd": "_npi_svd",
    "linalg.solve": "_npi_solve",
    "identity": "_np_copy",
    "random.normal": "_npi_normal",
    "random.uniform": "_npi_uniform",
}
_ATTRIBUTES = {
    "full": {"val": "value"},
    "random.normal": {"first": "loc", "second": "scale"},
    "random.uniform": {"first": "low", "second": "high"},
}
_CLASSIC = {"_npi_arange": "arange", "_npi_eye": "eye", "_np_diag": "diag", "_np_diagonal": "diag"}


def _with_number(name: str, number_first: bool) -> str:
    """Return the node of a binary operator that has one array, and the attribute `scalar`."""
    if name in (*_CLASSIC_PAIRS, "hypot"):
        return f"_{name}_scalar"
    if number_first:
        name = f"r{name}" if name in _ORDERED else _MIRRORED.get(name, name)
    return f"_npi_{name}_scalar"


_OURS = {node: name for name, node in _NODES.items()}
_NUMBER_NODES = {
    _with_number(name, side == "x1"): (name, side)
    for side in ("x1", "x2")
    for name in ufuncs.BINARY
    if name in _NODES
}


def _dtype_for(name: str, dtype: DType, number: float) -> DType:
    """Return the dtype that an array needs in a file, where a number takes the array's."""
    if dtype in FLOATS:
        return dtype
    own = scalars.dtype_beside(number, dtype)
    if name in ufuncs.COMPARISONS:
        return scalars.exact_dtype(dtype, own)
    return float32 if own in FLOATS or name in ufuncs.REAL_PAIRS else own


def _cast(call: Call, key: str, dtype: DType) -> Link:
    link: Link = call.arguments[key]
    return link if call.types[key].dtype == dtype else call.emit("Cast", link, dtype=dtype)


def _write_norm(call: Call) -> None:
    order, options = call.settings["order"], {"keepdims": call.settings["keepdims"]}
    if call.settings["axis"] is not None:
        options["axis"] = call.settings["axis"]
    wide = _cast(call, "x", float64) if call.types else call.arguments["x"]
    powers = call.emit("_npi_power_scalar", call.emit("_npi_absolute", wide), scalar=order)
    root = call.emit("_npi_power_scalar", call.emit("_np_sum", powers, **options), scalar=1 / order)
    if call.types:
        call.emit("Cast", root, dtype=call.types["x"].dtype)


def write(call: Call) -> None:
    """Emit the nodes for a call of one of the operators `np.*`."""
    name = call.op.name.removeprefix("np.").replace("fabs", "absolute")
    links = [x for x in call.arguments.values() if isinstance(x, Link)]
    attributes = {key: x for key, x in call.attributes.items() if x is not None}
    if name == "_subscript":

        def emit(op: str, /, *inputs: Link, **options: Any) -> Link:
            return call.emit(_NODES["squeeze"] if op == "squeeze" else op, *inputs, **options)

        rewrite(call._replace(op=OPERATORS[name], emit=emit))
    elif name == "_detach":
        rewrite(call._replace(op=OPERATORS[name]))
    elif name == "linalg.root":
        call.emit("_npi_power_scalar", *links, scalar=1 / attributes["degree"])
    elif name == "linalg.vector_norm":
        _write_norm(call)
    elif name == "linalg.pinv" and len(links) == 1:
        call.emit("_npi_pinv_scalar_rcond", *links, rcond=call.arguments["rcond"])
    elif name == "where_number":
        side = "l" if attributes["number_first"] else "r"
        if call.types:
            dtype = operators.holding(attributes["scalar"], call.types["other"].dtype)
            links[1] = _cast(call, "other", dtype)
        call.emit(f"_npi_where_{side}scalar", *links, scalar=attributes["scalar"])
    elif name not in _NODES or attributes.pop("batch", None):
        raise MXNetError("MXNet has no such operator, or writes it in a way that we do not")
    elif name in ufuncs.BINARY and len(links) == 1:
        number_first = isinstance(call.arguments["x2"], Link)
        number = call.arguments["x1" if number_first else "x2"] + 0
        if call.types:
            key = "x2" if number_first else "x1"
            links = [_cast(call, key, _dtype_for(name, call.types[key].dtype, number))]
        call.emit(_with_number(name, number_first), *links, scalar=number)
    else:
        attributes |= {
            k: None if x in links else x
            for k, x in call.arguments.items()
            if k in _ATTRIBUTES.get(name, ())
        }
        widens = name in ("sum", "prod", "cumsum") and "dtype" not in attributes
        if widens and call.types and call.types["a"].dtype not in FLOATS:
            links = [_cast(call, "a", int64)]  # MXNet's keep a narrow dtype.
        if call.op.variadic:
            attributes["num_args"] = len(links)
        if name in ("concatenate", "flip"):
            attributes["axis"] = call.settings["axis"]
        if name == "pad":
            attributes["pad_width"] = str(attributes["pad_width"])
        if name == "take":
            attributes["mode"] = call.settings["mode"]
            if attributes["mode"] == "raise":  # MXNet's would refuse negative indices too.
                attributes |= {"mode": "wrap", "__checked__": True}
        renamed = _ATTRIBUTES.get(name, {})
        call.emit(_NODES[name], *links, **{renamed.get(k, k): x for k, x in attributes.items()})


def read(node: str, texts: dict[str, str]) -> tuple[str, dict[str, str]] | None:
    """Return our operator and attributes for a node, or None if it is as in a classic file."""
    if node in _NUMBER_NODES:
        name, side = _NUMBER_NODES[node]
        return f"np.{name}", {side: texts.get("scalar", "1")}
    if node == "_npi_pinv_scalar_rcond":
        return "np.linalg.pinv", {"rcond": "1e-15", **texts}
    if node in ("_npi_where_lscalar", "_npi_where_rscalar"):
        return "np.where_number", {**texts, "number_first": str("_lscalar" in node)}
    if node == "_npi_tensordot_int_axes":
        counts = [str(count) for count in range(MAX_AXES)]
        if texts.get("axes") not in counts:
            raise MXNetError(f"{node}: axes must be a number of axes")
        count = int(texts["axes"])
        summed = {"a_axes_summed": range(-count, 0), "b_axes_summed": range(count)}
        return "np.tensordot", {key: str(tuple(axes)) for key, axes in summed.items()}
    if node in _CLASSIC:
        return _CLASSIC[node], {"k" if key == "offset" else key: x for key, x in texts.items()}
    if node not in _OURS:
        return None
    name = _OURS[node]
    ours = {theirs: key for key, theirs in _ATTRIBUTES.get(name, {}).items()}
    kept = {key: x for key, x in texts.items() if x != "None" or key == "axis"}
    defaults = {"mode": "clip"} if name == "take" else {}
    return f"np.{name}", defaults | {ours.get(k, k): x for k, x in kept.items()}
