"""Between text and tokens, through the `tokenizers` package."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.context import Context
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.model_zoo.weights import write_folder
from minigluon.ndarray import NDArray
from minigluon.support import extras
from minigluon.support.arguments import refuse

_SETTINGS, _TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
_SPECIAL_TOKENS = "special_tokens_map.json"


def read_tokenizer(files: ModelFiles) -> Any:
    """Return the `tokenizers.Tokenizer` in tokenizer.json, or else for the words in vocab.txt."""
    tokenizers = extras.require("tokenizers", files.extra, files.who)
    path = files.find("tokenizer.json") or files.find("vocab.txt") or files.path("tokenizer.json")
    settings = _settings(files) if path.name == "vocab.txt" else None
    try:
        if settings is None:
            return tokenizers.Tokenizer.from_file(str(path))
        word_pieces = tokenizers.BertWordPieceTokenizer(
            str(path),
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        )
        return tokenizers.Tokenizer.from_str(word_pieces.to_str())
    except Exception as error:  # The package raises nothing more specific.
        raise files.unreadable(path, error) from None


def _settings(files: ModelFiles) -> dict[str, Any]:
    return files.settings(_SETTINGS) if files.find(_SETTINGS) else {}


def sentences(who: object, name: str, given: Any) -> list[str]:
    """Return an argument that must be one or more strings, as a list."""
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        refuse(who, name, "a list of one or more strings", given)
    return texts


class Tokenizer:
    """A published model's tokenizer. `from_pretrained` makes one.

    `tokenizer` is a `tokenizers.Tokenizer`, and `settings` the contents of tokenizer_config.json.
    """

    def __init__(self, tokenizer: Any, settings: Mapping[str, Any] | None = None) -> None:
        if not hasattr(tokenizer, "encode_batch"):
            refuse(self, "tokenizer", "a tokenizers.Tokenizer (see from_pretrained)", tokenizer)
        self._tokenizer, self.settings = tokenizer, dict(settings or {})

    @classmethod
    def from_pretrained(cls, name_or_folder: Source, revision: str | None = None) -> Tokenizer:
        """Load the tokenizer and its chat template from a folder, or by name from the hub."""
        files = ModelFiles("Tokenizer.from_pretrained", "text", name_or_folder, revision)
        tokenizer, settings = read_tokenizer(files), _settings(files)
        if "added_tokens_decoder" not in settings and files.find(_SPECIAL_TOKENS):
            settings |= files.settings(_SPECIAL_TOKENS)  # Where older folders name them.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if path := files.find(_TEMPLATE):
            try:
                settings["chat_template"] = path.read_text(encoding="utf-8")
            except (OSError, ValueError) as error:
                raise files.unreadable(path, error) from None
        return cls(tokenizer, settings)

    def save_pretrained(self, folder: Source) -> None:
        """Write the files that `from_pretrained` reads, here and in transformers."""
        texts = {"tokenizer.json": self._tokenizer.to_str(), _SETTINGS: json.dumps(self.settings)}
        texts[_SPECIAL_TOKENS] = json.dumps(self._special_tokens())
        if self.chat_template is not None:
            texts[_TEMPLATE] = self.chat_template
        contents = {name: text.encode() for name, text in texts.items()}
        write_folder("Tokenizer.save_pretrained", folder, contents)
        if self.chat_template is None:  # That of a tokenizer saved here before would be read.
            Path(folder, _TEMPLATE).expanduser().unlink(missing_ok=True)

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        """Return the tokens of `text`, with the `special_tokens` that the model wants around it."""
        if not isinstance(text, str):
            refuse(self, "text", "a string", text)
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=special_tokens).ids)
        except Exception as error:  # As when the vocabulary has no token for unknown words.
            raise MXNetError(f"Tokenizer: cannot split the text: {error}") from None

    def __call__(self, texts: Iterable[str], ctx: Context | None = None) -> tuple[NDArray, NDArray]:
        """Return int32 `tokens`, padded at the end, and a `mask` that is 0 at the padding."""
        rows = [self.encode(text) for text in sentences(self, "texts", texts)]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        padding = self._tokenizer.token_to_id(self._special_tokens().get("pad_token", ""))
        tokens = np.full(mask.shape, padding or 0)
        tokens[mask] = np.concatenate(rows)
        return nd.array(tokens, ctx, "int32"), nd.array(mask, ctx, "int32")

    def decode(self, tokens: Any, special_tokens: bool = False) -> str:
        """Return the text of one row of tokens. Special ones are left out by default."""
        row = np.asarray(tokens)
        if row.ndim != 1 or row.dtype.kind not in "iuf" or not ((row >= 0) & (row < 2**31)).all():
            refuse(self, "tokens", "one row of token numbers", tokens)
        numbers = row.astype(np.int64).tolist()
        return str(self._tokenizer.decode(numbers, skip_special_tokens=not special_tokens))

    def decode_stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yield the text of `tokens` as they come, in whole characters. They follow `after`."""
        # A token's text may depend on the one before it, and a character may take several tokens.
        shown, waiting = list(after[-8:]), []
        for token in tokens:
            waiting.append(token)
            text = self.decode(shown + waiting)[len(self.decode(shown)) :]
            if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text
                shown, waiting = waiting, []
        if text := self.decode(shown + waiting)[len(self.decode(shown)) :]:
            yield text

    @property
    def chat_template(self) -> str | None:
        """The Jinja template that turns a conversation into a prompt, if the model has one."""
        template = self.settings.get("chat_template")
        if isinstance(template, list):  # Several, by name.
            named = [x for x in template if isinstance(x, dict) and x.get("name") == "default"]
            template = named[0].get("template") if named else None
        return template if isinstance(template, str) else None

    def encode_chat(self, messages: Sequence[Mapping[str, str]], reply: bool = True) -> list[int]:
        """Return the tokens of a conversation: dicts with a "role" and a "content".

        With `reply` they end where the assistant's answer begins. The template comes from the
        model's files, so it runs in Jinja's immutable sandbox.
        """
        who = "Tokenizer.encode_chat"
        if self.chat_template is None:
            raise MXNetError(f"{who}: the model has no chat template. Use encode.")
        if not isinstance(messages, Sequence) or not all(isinstance(x, Mapping) for x in messages):
            refuse(who, "messages", "a list of dicts with a 'role' and a 'content'", messages)
        sandbox = extras.require("jinja2.sandbox", "text", who)
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_raise, strftime_now=_now)
        try:
            text = environment.from_string(self.chat_template).render(
                messages=[dict(message) for message in messages],
                add_generation_prompt=reply,
                tools=None,
                documents=None,
                **self._special_tokens(),
            )
        except Exception as error:  # A template can raise whatever its expressions do.
            raise MXNetError(f"{who}: the chat template failed: {error}") from None
        return self.encode(text, special_tokens=False)

    def _special_tokens(self) -> dict[str, str]:
        """Return the texts of "bos_token" and the like."""
        texts = {}
        for name, token in self.settings.items():
            text = token.get("content") if isinstance(token, dict) else token
            if name.endswith("_token") and isinstance(text, str):
                texts[name] = text
        return texts


# What chat templates expect to find.


def _to_json(item: object, indent: int | None = None) -> str:
    return json.dumps(item, ensure_ascii=False, indent=indent)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)


def _now(form: str) -> str:
    return datetime.datetime.now().strftime(form)
