"""Reading a config.json. Each option is checked, and refused by name if it is not implemented."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from minigluon.support.arguments import choice, integer, number, refuse

# The names that `transformers` gives activations, and ours.
_ACTIVATIONS = {
    **{name: name for name in ("gelu", "relu", "sigmoid", "silu", "tanh")},
    **dict.fromkeys(("gelu_fast", "gelu_new", "gelu_pytorch_tanh"), "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
}


class Options:
    """The `settings` of a model. `who` opens each error.

    `stored` holds the names of the tensors that came with them, and is None if none did.
    """

    def __init__(
        self, who: str, settings: Mapping[str, Any], stored: Collection[str] | None = None
    ) -> None:
        self.who, self.settings, self._stored = who, dict(settings), stored

    def get(self, name: str, default: Any = None) -> Any:
        """Return an option as it is. A null counts as absent."""
        given = self.settings.get(name)
        return default if given is None else given

    def refuse(self, name: str, wanted: str) -> NoReturn:
        refuse(self.who, _title(name), wanted, self.settings.get(name))

    def size(self, name: str, default: int | None = None, low: int = 1) -> int:
        return integer(self.who, _title(name), self.get(name, default), low, 2**31 - 1)

    def number(self, name: str, default: float | None = None, high: float = math.inf) -> float:
        return number(self.who, _title(name), self.get(name, default), 0, high)

    def rate(self, name: str, default: float) -> float:
        return self.number(name, default, high=1)

    def flag(self, name: str, default: bool) -> bool:
        if not isinstance(given := self.get(name, default), bool):
            self.refuse(name, "true or false")
        return given

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        return str(choice(self.who, _title(name), self.get(name, default), choices))

    def activation(self, name: str, default: str) -> str:
        return _ACTIVATIONS[self.choice(name, _ACTIVATIONS, default)]

    def only(self, **implemented: Any) -> None:
        """Refuse each of these options unless it is absent or has the given value."""
        for name, value in implemented.items():
            if self.get(name, value) != value:
                self.refuse(name, f"{value!r}, since nothing else is implemented")

    def same(self, **synonyms: str) -> None:
        """Refuse each of these options unless it is absent or agrees with the one that it names."""
        for synonym, name in synonyms.items():
            if self.get(synonym) not in (None, self.get(name)):
                self.refuse(synonym, f"written as {name}")

    def part(self, name: str) -> Options:
        """Return the options that are nested under `name`."""
        if not isinstance(nested := self.get(name, {}), Mapping):
            self.refuse(name, "an object")
        return Options(f"{self.who}: {name}", nested)

    def layers(self, name: str, default: int) -> int:
        """Return a number of layers. More than the file could fill are not even built."""
        count = self.size(name, default)
        if self._stored is not None and count > len(self._stored):
            self.refuse(name, f"no more than the {len(self._stored)} tensors that are stored")
        return count

    def has_pooler(self) -> bool:
        return self._stored is None or any("pooler." in name for name in self._stored)

    def head(self, family: str, heads: Collection[str]) -> str:
        """Return which of `heads` the model has, such as "ForMaskedLM" for "BertForMaskedLM"."""
        classes = [family + head for head in heads]
        given = self.get("architectures") or classes[:1]
        if not isinstance(given, list) or given[0] not in classes:
            self.refuse("architectures", f"one of {', '.join(classes)}")
        return str(given[0]).removeprefix(family)

    def classes(self) -> int:
        """Return how many classes a classifier has."""
        return len(self.part("id2label").settings) or self.size("num_labels", 2)


def _title(name: str) -> str:
    return f"{name} in config.json"
