"""What an operator's call looks like before any type is known: its inputs, outputs and name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from minigluon.ops.registry import Operator

if TYPE_CHECKING:
    from minigluon.ops.extended.custom import Definition

Settings = Mapping[str, Any]

# Inputs that an operator updates, and nothing trains.
AUXILIARY = ("moving_mean", "moving_var", "moving_avg")
BATCH_NORMS = ("BatchNorm", "contrib.BatchNormWithReLU", "contrib.SyncBatchNorm")
BODIES = ("body", "cond", "func", "then_func", "else_func")  # Attributes that hold a graph.


def settings_of(op: Operator, attributes: Settings) -> dict[str, Any]:
    """Return `attributes` with the defaults of those that were left out."""
    return {n: p.default for n, p in op.parameters.items() if n not in op.arrays} | dict(attributes)


def custom_definition(attributes: Settings) -> Definition:
    """Return the user's operator that a `Custom` node calls."""
    from minigluon.ops.extended.custom import definition_of

    return definition_of(attributes)


def auxiliary_inputs(op: Operator | None, attributes: Settings) -> Sequence[str]:
    return custom_definition(attributes).states if op and op.name == "Custom" else AUXILIARY


# When each optional input is needed.
_NEEDED: dict[str, Callable[[Settings], Any]] = {
    "bias": lambda s: not s.get("no_bias", True),
    "bins": lambda s: s.get("bin_cnt", 0) is None,
    "gamma": lambda s: s.get("act_type") == "prelu",
    "length": lambda s: s.get("use_length"),
    "sequence_length": lambda s: s.get("use_sequence_length"),
    "data_lengths": lambda s: s.get("use_data_lengths"),
    "label_lengths": lambda s: s.get("use_label_lengths"),
    "like": lambda s: s.get("mode") == "like",
    "trans": lambda s: not s.get("no_trans"),
    "state_cell": lambda s: s.get("mode") == "lstm",
}


def required_inputs(op: Operator) -> list[str]:
    """Return the array arguments that have no default."""
    parameters = [] if op.variadic else [op.parameters[name] for name in op.arrays]
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]


def needed_inputs(op: Operator, attributes: Settings) -> list[str]:
    """Return the array arguments that a call with `attributes` takes, in the order of a file."""
    if op.name == "Custom":
        definition = custom_definition(attributes)
        return definition.arguments + definition.states
    required, settings = required_inputs(op), settings_of(op, attributes)
    return [n for n in op.arrays if n in required or (n in _NEEDED and _NEEDED[n](settings))]


def _numbered(count: int) -> int | list[str]:
    return count if count > 1 else ["output"]


def _statistics(second: str) -> Callable[[Settings], list[str]]:
    return lambda s: ["output", "mean", second] if s["output_mean_var"] else ["output"]


def _recurrent(s: Settings) -> list[str]:
    count = 1 if not s["state_outputs"] else 3 if s["mode"] == "lstm" else 2
    return ["output", "state_output", "statecell_output"][:count]


def _cuts(s: Settings) -> int | list[str]:
    cuts = s["indices_or_sections"]
    return _numbered(cuts if isinstance(cuts, int) else len(cuts) + 1)


# The outputs' names, or how many numbered ones there are. Other operators have one "output".
_OUTPUTS: dict[str, Callable[[Settings], int | list[str]]] = {
    **dict.fromkeys(BATCH_NORMS, _statistics("var")),
    "GroupNorm": _statistics("std"),
    "LayerNorm": _statistics("std"),
    "Custom": lambda s: custom_definition(s).outputs,
    "RNN": _recurrent,
    "SliceChannel": lambda s: s["num_outputs"],
    "_cond": lambda s: _numbered(len(s["then_func"].outputs)),
    "_foreach": lambda s: _numbered(len(s["body"].outputs)),
    "_while_loop": lambda s: _numbered(len(s["func"].outputs)),
    "contrib.MultiBoxTarget": lambda s: ["loc_target", "loc_mask", "cls_target"],
    "contrib.MultiProposal": lambda s: ["output", "score"][: 1 + s["output_score"]],
    "contrib.bipartite_matching": lambda s: 2,
    "contrib.box_encode": lambda s: 2,
    "make_loss": lambda s: ["loss"],
    **dict.fromkeys(("linalg_gelqf", "linalg_slogdet", "linalg_syevd"), lambda s: 2),
    **dict.fromkeys(("_histogram", "_sample_unique_zipfian", "contrib.hawkesll"), lambda s: 2),
    "moments": lambda s: 2,
    "np.linalg.eig": lambda s: 2,
    "np.linalg.slogdet": lambda s: 2,
    "np.linalg.svd": lambda s: 3,
    "random.multinomial": lambda s: _numbered(1 + s["get_prob"]),
    "split_v2": _cuts,
    "topk": lambda s: _numbered(1 + (s["ret_typ"] == "both")),
}


def _outputs(op: Operator, attributes: Settings, inputs: int) -> int | list[str]:
    if "num_weights" in op.parameters:
        return _numbered(settings_of(op, attributes)["num_weights"])
    if op.name == "amp_multicast":
        return _numbered(inputs)
    return _OUTPUTS[op.name](settings_of(op, attributes)) if op.name in _OUTPUTS else ["output"]


def output_count(op: Operator, attributes: Settings, inputs: int) -> int:
    outputs = _outputs(op, attributes, inputs)
    return outputs if isinstance(outputs, int) else len(outputs)


def output_suffix(op: Operator, attributes: Settings, inputs: int, position: int) -> str:
    """Return what follows the node's name in the name of one of its outputs."""
    outputs = _outputs(op, attributes, inputs)
    return f"output{position}" if isinstance(outputs, int) else outputs[position]


_ARITHMETIC = {
    "add": "plus",
    "subtract": "minus",
    "multiply": "mul",
    "divide": "div",
    "modulo": "mod",
    "power": "power",
    "maximum": "maximum",
    "minimum": "minimum",
    "hypot": "hypot",
}
UNDERSCORED = ("zeros", "ones", "full", "arange", "linspace", "eye", "split_v2")
_STEMS = {"SliceChannel": "split", "SwapAxis": "swapaxes", "reverse": "flip"}


def name_stem(op: Operator, arguments: Mapping[str, Any], spelling: str | None = None) -> str:
    """Return what MXNet numbers to name a call that has no name: `_plus` for `_plus0`."""
    if float in op.arrays.get("lhs", ()):
        number = [not isinstance(x, tuple) for x in arguments.values()]  # An output is a tuple.
        if op.name not in _ARITHMETIC:
            return f"_{op.name}" + "_scalar" * any(number)
        reflected = number[0] and op.name in ("subtract", "divide", "modulo")
        return "_" + "r" * reflected + _ARITHMETIC[op.name] + "scalar" * any(number)
    if op.name in UNDERSCORED:
        return f"_{op.name}"
    return (spelling or _STEMS.get(op.name, op.name)).rpartition(".")[2].lower()
