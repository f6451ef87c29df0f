"""Continuing prompts, a token at a time.

The prompt runs in one call, which fills a cache of keys and values. Each later call takes one
token and its position as arrays. So all those calls have the same shapes, and share one compiled
program, until the cache is full and doubles.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.context import Context
from minigluon.core import dialects
from minigluon.gluon.model_zoo.sampling import Sampler
from minigluon.gluon.model_zoo.weights import HubModel
from minigluon.gluon.nn import KeyValueCache
from minigluon.ndarray import NDArray
from minigluon.support.arguments import integer, refuse

FIRST_CAPACITY = 256
SETTINGS_FILE = "generation_config.json"
_WHO = "generate"


class Generating(HubModel):
    """The base of `Decoder` that continues prompts."""

    vocab_size: int
    max_length: int | None  # Of a text, if the model has a table of positions.

    def new_cache(
        self, batch_size: int, capacity: int, ctx: Context | None = None
    ) -> list[KeyValueCache]:
        raise NotImplementedError

    def generate(
        self,
        tokens: Any,
        max_new_tokens: int,
        *,
        mask: Any = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_tokens: int | Iterable[int] | None = None,
    ) -> NDArray:
        """Return the prompts `tokens`, (batch, length), with their continuations, as int32.

        `mask` is 0 at the prompts' padding, on either side. By default the likeliest token is
        chosen. With any of the next three options one is drawn, by `mx.random`'s seed: from the
        scores over `temperature`, among the `top_k` likeliest, and then among the fewest whose
        probabilities sum to `top_p`. A `temperature` of 0 is greedy. The scores of the tokens
        already in a row are lowered by the factor `repetition_penalty`. An option that is not given
        comes from `generation_settings`, which never turn drawing on.

        A row ends with one of the `stop_tokens`, by default the model's own, and is padded from
        there on. Once all have ended the result does, so it may have fewer than `max_new_tokens`.
        """
        steps = self.stream(
            tokens,
            max_new_tokens,
            mask=mask,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            stop_tokens=stop_tokens,
        )
        whole = np.column_stack([np.asarray(tokens), *steps])
        result = nd.array(whole, self._place_of(tokens), "int32")
        return result.as_np_ndarray() if dialects.holds_numpy(tokens) else result

    def stream(
        self,
        tokens: Any,
        max_new_tokens: int,
        *,
        mask: Any = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_tokens: int | Iterable[int] | None = None,
    ) -> Iterator[list[int]]:
        """Do as `generate`, and yield each step's tokens, one for each row, as they are chosen."""
        sampler = Sampler(temperature, top_k, top_p, repetition_penalty)
        sampler = sampler.with_defaults(self.generation_settings)
        prompt, visible = _aligned_at_the_end(tokens, mask, self.vocab_size)
        integer(_WHO, "max_new_tokens", max_new_tokens, low=0)
        if self.max_length is not None:
            room = self.max_length + 1 - prompt.shape[1]  # The last new token is never read.
            if max_new_tokens > room:
                wanted = (
                    f"at most {max(room, 0)} after this prompt, for {self.max_length} positions"
                )
                refuse(_WHO, "max_new_tokens", wanted, max_new_tokens)
        if stop_tokens is None:
            stop_tokens = self.stop_tokens
        steps = self._steps(prompt, visible, sampler, _listed(stop_tokens), self._place_of(tokens))
        return itertools.islice(steps, max_new_tokens)

    @property
    def generation_settings(self) -> dict[str, Any]:
        """The contents of the model's generation_config.json, which may be changed."""
        return {} if self._description is None else self._description.files[SETTINGS_FILE]

    @property
    def stop_tokens(self) -> list[int]:
        """The tokens that end a text, from generation_config.json or else config.json."""
        return _listed(self._published("eos_token_id", []))

    def _published(self, name: str, default: Any) -> Any:
        for settings in (self.generation_settings, self.settings):
            if settings.get(name) is not None:
                return settings[name]
        return default

    def _place_of(self, tokens: Any) -> Context:
        if isinstance(tokens, NDArray):
            return tokens.context
        return self.collect_params().list_ctx()[0]

    def _steps(
        self,
        prompt: np.ndarray,
        visible: np.ndarray,
        sampler: Sampler,
        stop_tokens: list[int],
        ctx: Context,
    ) -> Iterator[list[int]]:
        """Yield each step's tokens until every row has ended."""

        def on_device(numbers: Any) -> NDArray:
            return NDArray(ctx.device.copy_of(np.asarray(numbers, np.int32)), ctx)

        def mask_for(capacity: int) -> NDArray | None:
            later = [(0, 0), (0, capacity - visible.shape[1])]
            return None if visible.all() else on_device(np.pad(visible, later, constant_values=1))

        batch, length = prompt.shape
        capacity = max(FIRST_CAPACITY, 1 << length.bit_length())
        cache, mask = self.new_cache(batch, capacity, ctx), mask_for(capacity)
        tokens, offset = prompt, 0
        positions = np.maximum(visible.cumsum(axis=1) - 1, 0)  # Padding takes no position.
        ended, rows = [False] * batch, np.arange(batch)
        seen = np.zeros((batch, self.vocab_size), bool)
        seen[visible.nonzero()[0], prompt[visible].astype(int)] = True
        padding = self._published("pad_token_id", None)
        if not isinstance(padding, int) or not 0 <= padding < self.vocab_size:
            padding = stop_tokens[0] if stop_tokens else 0

        # A step's weights empty the processor's caches, so each call in this loop is slow.
        while not all(ended):
            if offset == capacity:
                capacity *= 2
                cache, mask = [each.doubled() for each in cache], mask_for(capacity)
            inputs = on_device(tokens), mask, on_device(positions), cache, on_device([offset])
            with autograd.pause(train_mode=False):
                scores = self(*inputs, last_only=True).asnumpy()
            chosen = sampler(scores[:, 0], seen)
            seen[rows, chosen] = True
            step = [padding if done else token for done, token in zip(ended, chosen.tolist())]
            ended = [done or token in stop_tokens for done, token in zip(ended, step)]
            yield step
            offset += tokens.shape[1]
            tokens, positions = chosen[:, None], positions[:, -1:] + 1


def _listed(stop_tokens: Any) -> list[int]:
    if isinstance(stop_tokens, Integral) or not isinstance(stop_tokens, Iterable):
        stop_tokens = [stop_tokens]
    return [integer(_WHO, "each stop token", token, high=2**31 - 1) for token in stop_tokens]


def _aligned_at_the_end(tokens: Any, mask: Any, vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the prompts with all their padding first, and where they are not padding."""
    prompt = _matrix("tokens", tokens)
    visible = np.ones(prompt.shape, bool) if mask is None else _matrix("mask", mask) != 0
    if visible.shape != prompt.shape:
        refuse(_WHO, "mask", f"of shape {prompt.shape}", visible.shape)
    if not visible.any(axis=1).all():
        refuse(_WHO, "each row of mask", "1 somewhere", mask)
    prompt = np.where(visible, prompt, 0)
    if not ((prompt >= 0) & (prompt < vocab_size) & (prompt == np.floor(prompt))).all():
        refuse(_WHO, "tokens", f"whole numbers from 0 to {vocab_size - 1}", tokens)
    longest = visible.sum(axis=1).max()
    order = np.argsort(visible, axis=1, kind="stable")[:, -longest:]
    return np.take_along_axis(prompt, order, 1), np.take_along_axis(visible, order, 1)


def _matrix(name: str, given: Any) -> np.ndarray:
    try:
        matrix = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    if matrix.ndim != 2 or not matrix.size:
        refuse(_WHO, name, "numbers of shape (batch, length), padded to one length", given)
    return matrix
