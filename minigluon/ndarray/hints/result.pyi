# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from minigluon.core.ndarray import NDArray
from minigluon.symbol.symbol import Symbol

class Result(NDArray, Symbol): ...
