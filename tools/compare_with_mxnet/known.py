"""The differences that are meant. The words of each reason stand in docs/mxnet.md."""

from __future__ import annotations

import re
from typing import NamedTuple


class Known(NamedTuple):
    pattern: str  # Matched from the start of a difference, as it is printed.
    reason: str


KNOWN: list[Known] = []


def reason_for(difference: object) -> str | None:
    return next((known.reason for known in KNOWN if re.match(known.pattern, str(difference))), None)
