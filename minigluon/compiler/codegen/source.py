"""Source text under construction, and the numbers that it takes as arguments."""

from __future__ import annotations

from collections.abc import Iterable


class Arguments:
    """Sizes, strides and scalars reach a kernel at run time, so new ones compile nothing."""

    def __init__(self) -> None:
        self.values: list[int] = []
        self.names: list[str] = []

    def add(self, name: str, value: int) -> str:
        """Return the expression that reads `value`. A kernel has them all in a struct, `a`."""
        if name not in self.names:
            self.names.append(name)
            self.values.append(value)
        return f"a.{name}"


def block(opening: str, body: Iterable[str]) -> list[str]:
    """Return `body`, indented between braces."""
    return [f"{opening} {{".lstrip(), *(f"    {line}" for line in body), "}"]


def counting(index: str, start: str, stop: str, body: Iterable[str], step: str = "") -> list[str]:
    advance = f"{index} += {step}" if step else f"{index}++"
    return block(f"for (int64_t {index} = {start}; {index} < {stop}; {advance})", body)
