"""`minigluon convert`: from one file format to another, by the extensions."""

from __future__ import annotations

import argparse
import glob
import os
import re

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.base import DType, MXNetError, Shape, as_dtype
from minigluon.compiler.ir import Type
from minigluon.util import np_shape

_ARRAYS = (".params", ".safetensors")
_GRAPH = "-symbol.json"
_ROUTES = f"Convert .params to or from .safetensors, or NAME{_GRAPH} to .onnx."


def _input(text: str) -> tuple[str, Shape, DType | None]:
    match = re.fullmatch(r"(.+?):([1-9]\d{0,14}(?:,[1-9]\d{0,14})*)(?::(\w+))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"write it as data:1,3,224,224, got {text!r}")
    try:
        dtype = as_dtype(match[3]) if match[3] else None
    except MXNetError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return match[1], tuple(map(int, match[2].split(","))), dtype


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="minigluon convert", description=_ROUTES)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("target", metavar="TARGET")
    to_onnx = parser.add_argument_group("for ONNX")
    to_onnx.add_argument(
        "--input",
        action="append",
        default=[],
        type=_input,
        metavar="NAME:SIZES[:DTYPE]",
        help="an example of each input, such as data:1,3,112,112",
    )
    to_onnx.add_argument("--params", metavar="FILE", help="by default, the one beside SOURCE")
    to_onnx.add_argument("--fixed", action="store_true", help="fix the sizes, which are else free")
    options = parser.parse_args(arguments)
    source, target = options.source.lower(), options.target.lower()
    if source.endswith(".json") and target.endswith(".onnx"):
        if len({name for name, *_ in options.input}) < len(options.input):
            parser.error("an --input is given twice")
        _to_onnx(options)
    elif not (source.endswith(_ARRAYS) and target.endswith(_ARRAYS)):
        parser.error(f"cannot convert {options.source} to {options.target}. {_ROUTES}")
    elif options.input or options.params or options.fixed:
        parser.error("--input, --params and --fixed are only for a TARGET that ends in .onnx")
    else:
        # MXNet's classic format, which a .params target gets, has no arrays without axes.
        with np_shape(target.endswith(".safetensors")):
            nd.save(options.target, nd.load(options.source))
    print(f"Wrote {options.target} ({os.path.getsize(options.target):,} bytes)")
    return 0


def _to_onnx(options: argparse.Namespace) -> None:
    from minigluon.onnx import exporting

    who, graph = options.source, sym.load(options.source)
    arrays = exporting.read_parameters(who, options.params or _parameters_beside(options.source))
    wanted, given = exporting.input_names(graph, arrays), [name for name, *_ in options.input]
    if missing := [name for name in wanted if name not in given]:
        raise MXNetError(
            f"{who} needs an example shape for {missing!s:.300}, which the parameters lack. "
            f"Add, for instance, --input {missing[0]}:1,3,224,224. If those are weights, take the "
            "file that `export` wrote: `save_parameters` uses other names."
        )
    dtypes = exporting.declared_dtypes(graph, arrays)
    inputs = {
        name: Type(shape, as_dtype(dtypes.get(name) if dtype is None else dtype))
        for name, shape, dtype in options.input
    }
    exporting.write_graph(who, graph, arrays, inputs, options.target, {} if options.fixed else None)


def _parameters_beside(source: str) -> str:
    stem = re.sub(r"(-symbol)?\.json$", "", source, flags=re.IGNORECASE)
    alike = glob.glob(f"{glob.escape(stem)}*.params")
    ending = re.escape(os.path.basename(stem)) + r"(-\d{4,})?\.params"
    found = [name for name in alike if re.fullmatch(ending, os.path.basename(name))]
    if len(found) != 1:
        seen = f"several .params files ({sorted(found)!s:.300})" if found else "no .params file"
        raise MXNetError(f"{source} has {seen} beside it. Name one with --params FILE.")
    return found[0]
