"""The roles that an operator's arrays play, which it states in their annotations.

    def take(a: Value, indices: Index, axis: int = 0) -> Value: ...

A plain `Value` is data or a weight. The role of `*arrays` is that of all but the first of them.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

from minigluon.compiler.ir import Value


class Role(NamedTuple):
    shares_dtype: bool = True  # It has the dtype of the data, so that each tells the other's.
    is_cast: bool = True  # Mixed precision may change its dtype.
    is_wide: bool = False  # Beside 16-bit data, it is float32 by default.
    is_state: bool = False  # The operator updates it, and nothing trains it.
    predicts: bool = True  # False if only the gradient reads it, so that predicting does without.
    initializer: str | None = None  # That of a variable which is made for it, as files spell it.


DATA = Role()
_EXACT = Role(shares_dtype=False, is_cast=False)
_STATISTIC = _EXACT._replace(is_wide=True, is_state=True)

Index = Annotated[Value, _EXACT]  # Numbers that count or choose: positions, lengths, conditions.
Label = Annotated[Value, _EXACT]
TrainingLabel = Annotated[Value, _EXACT._replace(predicts=False)]
ShapeOnly = Annotated[Value, _EXACT]  # Its elements are not read.
AsStored = Annotated[Value, _EXACT]  # It may have any dtype, which the operator converts.
OwnDtype = Annotated[Value, Role(shares_dtype=False)]
WideWeight = Annotated[Value, Role(shares_dtype=False, is_wide=True)]
MovingMean = Annotated[Value, _STATISTIC._replace(initializer='["zero", {}]')]
MovingVariance = Annotated[Value, _STATISTIC._replace(initializer='["one", {}]')]
