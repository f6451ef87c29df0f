"""One framework's side of `generate`, for one dtype. It prints its figures as JSON."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from benchmark.measure import peak_bytes

PROMPT_TOKENS = 8
_PROMPT = list(range(1, PROMPT_TOKENS + 1))  # Which tokens they are changes no time.
_WINDOW = 512


def speeds(times_of: Callable[[int], list[float]], tokens: int, rounds: int) -> list[float]:
    """Return each round's tokens a second. `times_of(n)` generates n, and tells when each came."""
    times_of(3)  # A warm-up.
    runs = [times_of(tokens + 1) for _ in range(rounds)]
    return [(len(times) - 1) / (times[-1] - times[0]) for times in runs]


def perplexity(net: Any, tokenizer: Any, count: int) -> float:
    """Return the perplexity on `count` tokens of real text, which are read in separate windows."""
    from pydoc_data.topics import topics

    from minigluon import gluon, nd

    words = " ".join([topics["execmodel"], topics["objects"], topics["types"]]).split()
    tokens, window = (
        tokenizer.encode(" ".join(words))[:count],
        min(_WINDOW, net.max_length or _WINDOW),
    )
    criterion, total, scored = gluon.loss.SoftmaxCrossEntropyLoss(), 0.0, 0
    for start in range(0, len(tokens) - 1, window):
        x = nd.array([tokens[start : start + window]], dtype="int32")
        total += criterion(net(x)[:, :-1], x[:, 1:]).item() * (x.size - 1)
        scored += x.size - 1
    return math.exp(total / scored)


def minigluon(model: str, dtype: str, tokens: int, rounds: int, text_tokens: int) -> dict[str, Any]:
    from minigluon import __version__, gluon
    from minigluon.gluon.model_zoo import Tokenizer, from_pretrained

    def times_of(count: int) -> list[float]:
        steps = net.stream([_PROMPT], count, repetition_penalty=1, stop_tokens=())
        return [time.perf_counter() for _ in steps]

    tokenizer, before = Tokenizer.from_pretrained(model), peak_bytes()
    net = from_pretrained(model, None if dtype == "int8" else dtype)
    weights = [(x.data().size, x.dtype.itemsize) for x in net.collect_params().values()]
    if dtype == "int8":
        gluon.quantize(net)
    return {
        "peak_bytes": peak_bytes() - before,
        "loaded_bytes": sum(map(math.prod, weights)),
        "parameters": sum(size for size, _ in weights),
        "speeds": speeds(times_of, tokens, rounds),
        "perplexity": perplexity(net, tokenizer, text_tokens),
        "version": __version__,
    }


def transformers(model: str, dtype: str, tokens: int, rounds: int, **_: Any) -> dict[str, Any]:
    import torch
    import transformers

    def times_of(count: int) -> list[float]:
        times: list[float] = []
        clock = SimpleNamespace(put=lambda _: times.append(time.perf_counter()), end=lambda: None)
        with torch.inference_mode():
            net.generate(torch.tensor([_PROMPT]), max_new_tokens=count, streamer=clock)
        return times[1:]  # The first is the prompt's.

    net = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype))
    net.generation_config = transformers.GenerationConfig()  # Greedy, with no stop token.
    return {
        "parameters": net.num_parameters(),
        "speeds": speeds(times_of, tokens, rounds),
        "version": f"{transformers.__version__} (torch {torch.__version__})",
    }


if __name__ == "__main__":
    run: Any = {"minigluon": minigluon, "transformers": transformers}[sys.argv[1]]
    print(json.dumps(run(**json.loads(sys.argv[2]))))
