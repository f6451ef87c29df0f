"""`minigluon generate`: continue a prompt with a language model, and show the text as it comes."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator

from minigluon import gluon, random
from minigluon.base import MXNetError
from minigluon.gluon.model_zoo.decoder import Decoder
from minigluon.gluon.model_zoo.pretrained import from_pretrained
from minigluon.gluon.model_zoo.tokenizer import Tokenizer

_NEW_TOKENS = 128


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="minigluon generate",
        description="Continue a prompt. A model with a chat template answers it instead. The text "
        "goes to standard output, and the speed to standard error.",
    )
    parser.add_argument("model", metavar="NAME", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help=f"default: {_NEW_TOKENS}")
    parser.add_argument("--temperature", type=float, help="sample; the default is greedy")
    parser.add_argument("--top-k", type=int, metavar="K", help="sample among the K likeliest")
    parser.add_argument("--top-p", type=float, metavar="P", help="sample among the likeliest P")
    parser.add_argument(
        "--repetition-penalty", type=float, help="1 for none; the default is the model's"
    )
    parser.add_argument("--seed", type=int, help="make sampling repeatable")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16", "int8"],
        help="of the weights; the default is the stored one",
    )
    chat = parser.add_mutually_exclusive_group()
    chat.add_argument("--system", metavar="TEXT", help="a system message before the prompt")
    chat.add_argument("--raw", action="store_true", help="use no chat template")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    tokenizer = Tokenizer.from_pretrained(options.model)
    is_chat = options.system is not None or (tokenizer.chat_template and not options.raw)
    if is_chat:
        messages = [{"role": "user", "content": options.prompt}]
        if options.system is not None:
            messages.insert(0, {"role": "system", "content": options.system})
        prompt = tokenizer.encode_chat(messages)
    else:
        prompt = tokenizer.encode(options.prompt)
    if not prompt:
        raise MXNetError("the prompt is empty")

    model = from_pretrained(options.model, None if options.dtype == "int8" else options.dtype)
    if not isinstance(model, Decoder):
        raise MXNetError(f"{options.model!r} is no decoder, such as GPT-2, Llama or Qwen2")
    if options.dtype == "int8":
        gluon.quantize(model)
    if options.seed is not None:
        random.seed(options.seed)
    count = options.max_new_tokens
    if count is None:
        room = _NEW_TOKENS if model.max_length is None else model.max_length + 1 - len(prompt)
        count = max(min(_NEW_TOKENS, room), 1)
    names = "temperature", "top_k", "top_p", "repetition_penalty"
    sampling = {name: getattr(options, name) for name in names}
    steps = model.stream([prompt], count, **sampling)

    times = [time.perf_counter()]

    def timed_tokens() -> Iterator[int]:
        for (token,) in steps:
            times.append(time.perf_counter())
            yield token

    if not is_chat:
        print(options.prompt, end="", flush=True)
    for text in tokenizer.decode_stream(timed_tokens(), prompt):
        print(text, end="", flush=True)
    print(flush=True)
    print(_speed(times), file=sys.stderr)
    return 0


def _speed(times: list[float]) -> str:
    """Describe a run from the time of its start and those of its tokens."""
    count = len(times) - 1
    report = f"{count} new tokens"
    if count:
        report += f"; the first after {times[1] - times[0]:.2f} s"
    if count > 1:
        report += f", then {(count - 1) / (times[-1] - times[1]):.1f} tokens a second"
    return report
