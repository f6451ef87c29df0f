"""Choosing the next token from scores, as the caller and the model's generation_config.json ask."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.context import cpu
from minigluon.support.arguments import integer, number

_WHO = "generate"
_DRAWING = ("temperature", "top_k", "top_p")
# The settings that would change the text and are not implemented, with their neutral values.
_NOT_IMPLEMENTED: dict[str, Any] = {
    **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale", "num_beams"), 1),
    **dict.fromkeys(("min_length", "min_new_tokens", "penalty_alpha"), 0),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("bad_words_ids", "begin_suppress_tokens", "suppress_tokens"), ()),
    **dict.fromkeys(("constraints", "force_words_ids", "sequence_bias", "stop_strings"), ()),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "watermarking_config"), None),
    **dict.fromkeys(("dola_layers", "exponential_decay_length_penalty"), None),
    "token_healing": False,
}
_NOT_IMPLEMENTED_IN_DRAWING = {
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_p": 0,
    "top_h": None,
    "typical_p": 1,
}
# What an older config.json may hold in place of a generation_config.json.
SETTINGS = (
    *("bos_token_id", "eos_token_id", "pad_token_id", "do_sample", "repetition_penalty"),
    *_DRAWING,
    *_NOT_IMPLEMENTED,
    *_NOT_IMPLEMENTED_IN_DRAWING,
)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Chooses the next tokens from scores. See `Generating.generate` for the options."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None:
            number(_WHO, "temperature", self.temperature, 0, 1e30)
        if self.top_k is not None:
            integer(_WHO, "top_k", self.top_k, low=1)
        if self.top_p is not None:
            number(_WHO, "top_p", self.top_p, 0, 1)
        if self.repetition_penalty is not None:
            number(_WHO, "repetition_penalty", self.repetition_penalty, 1e-6, 1e6)

    @property
    def draws(self) -> bool:
        """Whether tokens are drawn. If not, the likeliest is taken."""
        return self.temperature != 0 and any(getattr(self, name) is not None for name in _DRAWING)

    def with_defaults(self, settings: Mapping[str, Any]) -> Sampler:
        """Return a sampler with a model's `settings` for the options that were not given.

        They never make a greedy one draw. A setting that is not implemented is refused.
        """
        neutrals = _NOT_IMPLEMENTED | (_NOT_IMPLEMENTED_IN_DRAWING if self.draws else {})
        for name, neutral in neutrals.items():
            if settings.get(name) not in (None, [], neutral):
                raise MXNetError(
                    f"{_WHO}: the model's generation_config.json sets {name} to "
                    f"{settings[name]!r:.100}, which is not implemented. To do without it, remove "
                    "it from that file or from model.generation_settings."
                )
        names = ["repetition_penalty", *_DRAWING] if self.draws else ["repetition_penalty"]
        absent = [name for name in names if getattr(self, name) is None]
        # In that file, a top_k of 0 stands for none.
        defaults = {name: settings[name] for name in absent if settings.get(name)}
        return dataclasses.replace(self, **defaults)

    def __call__(self, scores: np.ndarray, seen: np.ndarray | None = None) -> np.ndarray:
        """Return a token for each row of `scores`. `seen` marks the tokens in a row's text."""
        if seen is not None and (penalty := self.repetition_penalty) not in (None, 1):
            scores, repeated = scores.copy(), scores[seen]
            scores[seen] = np.where(repeated < 0, repeated * penalty, repeated / penalty)
        likeliest = scores.argmax(axis=1)  # Or the first NaN.
        if not all(math.isfinite(scores.item(*at)) for at in enumerate(likeliest.tolist())):
            raise MXNetError(f"{_WHO}: the model's scores are not finite. Check its weights.")
        if not self.draws:
            return likeliest
        draws = nd.random.uniform(shape=len(scores), ctx=cpu(), dtype="float64").asnumpy()
        return np.array([self._drawn(row, draw) for row, draw in zip(scores, draws)])

    def _drawn(self, scores: np.ndarray, draw: float) -> int:
        tokens = np.arange(len(scores))
        if self.top_k is not None and self.top_k < len(scores):
            tokens = np.argpartition(-scores, self.top_k - 1)[: self.top_k]
        if self.top_p is not None:
            tokens = tokens[np.argsort(-scores[tokens])]
        gaps = scores[tokens].astype(np.float64) - scores.max()
        totals = np.cumsum(np.exp(gaps / (self.temperature or 1)))
        if self.top_p is not None:
            totals = totals[: np.searchsorted(totals, self.top_p * totals[-1]) + 1]
        return int(tokens[np.searchsorted(totals, draw * totals[-1], side="right")])
