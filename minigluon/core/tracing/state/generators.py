"""Noticing, and taking back, draws from Python's and NumPy's random generators."""

from __future__ import annotations

import pickle
import random
import threading
from typing import Any

import numpy as np


def is_generator(value: Any) -> bool:
    kinds = random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def _state(generator: Any) -> Any:
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def _set_state(generator: Any, state: Any) -> None:
    if generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


class Generators:
    """The two global generators, and those that the traced code can reach, with their states."""

    def __init__(self) -> None:
        self._states: dict[Any, Any] = {}
        self.add(random)
        self.add(np.random)

    def add(self, generator: Any) -> None:
        self._states[generator] = _state(generator)

    def start_again(self) -> None:
        """Forget the draws so far."""
        for generator in self._states:
            self.add(generator)

    def drawn_from(self, code_may_draw: bool) -> list[Any]:
        """Return the generators that have moved, unless only another thread can have drawn."""
        moved = [
            generator
            for generator, state in self._states.items()
            if pickle.dumps(_state(generator)) != pickle.dumps(state)
        ]
        if code_may_draw or is_only_thread():
            return moved
        return [x for x in moved if x is not random and x is not np.random]

    def take_back(self, code_may_draw: bool) -> None:
        for generator in self.drawn_from(code_may_draw):
            _set_state(generator, self._states[generator])


def is_only_thread() -> bool:
    return threading.active_count() == 1
