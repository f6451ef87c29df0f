"""Vectors for tokens, from text files with a token and its numbers on each line."""

from __future__ import annotations

import array
import codecs
import itertools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetValueError
from minigluon.core import dialects
from minigluon.formats import tables
from minigluon.formats.titles import is_number
from minigluon.gluon.contrib.data.archives import published
from minigluon.gluon.contrib.data.vocabulary import Vocabulary
from minigluon.support.arguments import choice, refuse
from minigluon.support.config import settings
from minigluon.support.registry import Registry

# For each archive: its SHA-1, and the lengths of the vectors in its files.
_GLOVE = {
    "glove.42B.300d.zip": ("f8e722b39578f776927465b71b231bae2ae8776a", (300,)),
    "glove.6B.zip": ("b64e54f1877d2f735bdd000c1d7d771e25c7dfdc", (50, 100, 200, 300)),
    "glove.840B.300d.zip": ("8084fbacc2dee3b1fd1ca4cc534cbfff3519ed0d", (300,)),
    "glove.twitter.27B.zip": ("dce69c404025a8312c323197347695e81fd529fc", (25, 50, 100, 200)),
}
_GLOVE_FILES = {
    f"{archive.removesuffix('.zip').removesuffix('.300d')}.{length}d.txt": (archive, sha1)
    for archive, (sha1, lengths) in _GLOVE.items()
    for length in lengths
}


class TokenEmbedding(Vocabulary):
    """A vocabulary in which each token has a row of `idx_to_vec`, of `vec_len` numbers."""

    idx_to_vec: Any

    @property
    def vec_len(self) -> int:
        return self.idx_to_vec.shape[1]

    def _adopt(self, vocabulary: Vocabulary, sources: list[TokenEmbedding]) -> None:
        """Hold the tokens of `vocabulary`, with their vectors from each source side by side."""
        if not isinstance(vocabulary, Vocabulary):
            refuse(self, "vocabulary", "a Vocabulary", vocabulary)
        parts = [source.get_vecs_by_tokens(vocabulary.idx_to_token).asnumpy() for source in sources]
        self.idx_to_vec = dialects.to_current(nd.array(np.hstack(parts)))
        self._number(vocabulary.idx_to_token)
        self.unknown_token = vocabulary.unknown_token
        self.reserved_tokens = vocabulary.reserved_tokens

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> Any:
        """Return the vector of a token, or a row for each in a list."""
        if not isinstance(tokens, list):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        if lower_case_backup:
            tokens = [token if token in self.token_to_idx else token.lower() for token in tokens]
        return self.idx_to_vec[np.array(self.to_indices(tokens), np.int64)]

    def update_token_vectors(self, tokens: Any, new_vectors: Any) -> None:
        """Replace the vector of a known token, or of each in a list."""
        tokens = tokens if isinstance(tokens, list) else [tokens]
        if unknown := [token for token in tokens if token not in self.token_to_idx]:
            refuse("update_token_vectors", "tokens", "in the vocabulary", unknown)
        shape, rows = (len(tokens), self.vec_len), np.atleast_2d(np.asarray(new_vectors))
        if rows.shape != shape:
            refuse("update_token_vectors", "the shape of new_vectors", str(shape), rows.shape)
        self.idx_to_vec[np.array(self.to_indices(tokens), np.int64)] = rows


_TokenEmbedding = TokenEmbedding  # MXNet's name.
_KINDS = Registry(TokenEmbedding, "token embedding")
register = _KINDS.register


def create(embedding_name: str, **kwargs: Any) -> TokenEmbedding:
    """Return "glove", "fasttext" or a registered embedding."""
    return _KINDS.classes[choice("create", "the name", embedding_name.lower(), _KINDS.classes)](
        **kwargs
    )


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """Return the files that can be downloaded: of one kind, or in a dict of all kinds."""
    names = {"glove": list(_GLOVE_FILES), "fasttext": []}
    if embedding_name is None:
        return names
    return names[choice("get_pretrained_file_names", "embedding_name", embedding_name, names)]


class CustomEmbedding(TokenEmbedding):
    """The vectors of a file: all, or those for the tokens of `vocabulary`.

    A first line of two fields is a header, unless it is a word's vector of one number. A file with
    fewer vectors than its header counts is refused. If it lacks `unknown_token`, that token's
    vector is `init_unknown_vec(shape=...)`. The other keywords are those of `Vocabulary`.
    """

    def __init__(
        self,
        pretrained_file_path: Any,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: Callable[..., Any] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        path = Path(pretrained_file_path).expanduser()
        if not path.is_file():
            refuse(self, "pretrained_file_path", "the path of a file", str(path))
        tokens, vectors = _read(path, elem_delim, encoding)
        self._number(dict.fromkeys([*self.idx_to_token, *tokens]))
        table = np.zeros((len(self), vectors.shape[1]), np.float32)
        table[0] = np.asarray(init_unknown_vec(shape=vectors.shape[1]))
        table[self.to_indices(tokens)] = vectors
        self.idx_to_vec = dialects.to_current(nd.from_numpy(table))
        if vocabulary is not None:
            self._adopt(vocabulary, [self])


def _rows(path: Path, separator: str, encoding: str) -> tables.Rows:
    try:
        is_usual = codecs.lookup(encoding).name == "utf-8"
    except LookupError:
        refuse("CustomEmbedding", "encoding", "one that Python knows", encoding)
    lines = tables.lines(path, None if is_usual else encoding, "Pass its own as encoding=")
    return ((line, text.rstrip().split(separator)) for line, text in lines)


def _below_header(path: Path, rows: tables.Rows) -> tables.Rows:
    """Leave out a first line of two names, or of fastText's count and length, which must hold."""
    top = list(itertools.islice(rows, 2))
    if not top or len(top[0][1]) != 2:
        yield from itertools.chain(top, rows)
        return
    (line, (count, length)), found = top[0], len(top[-1][1]) - 1
    is_header = re.fullmatch(r"[0-9]{1,18} [0-9]{1,18}", f"{count} {length}")
    if not is_header or (found == 1 and length != "1" and top[1:]):
        is_vector = is_number(length)
        yield from itertools.chain(top if is_vector else top[1:], rows)
        return
    if top[1:] and found != int(length):
        raise tables.fault(path, line, f"promises vectors of {length} numbers, but one has {found}")
    vectors = 0
    for row in itertools.chain(top[1:], rows):
        vectors += 1
        yield row
    if vectors < int(count):
        cause = f"promises {count} vectors, but the file has {vectors}. Get the whole file"
        raise tables.fault(path, line, f"{cause} or, if you cut it on purpose, delete this line.")


def _read(path: Path, separator: str, encoding: str) -> tuple[list[str], np.ndarray]:
    tokens: dict[str, None] = {}
    numbers, width = array.array("f"), 0
    for line, (token, *fields) in _below_header(path, _rows(path, separator, encoding)):
        width = width or len(fields)
        if len(fields) != width or not width:
            raise tables.fault(path, line, f"has {len(fields)} numbers, where {width or 1} are due")
        if token in tokens:
            warnings.warn(f"{path}, line {line}: {token!r} keeps its first vector", stacklevel=3)
            continue
        try:
            numbers.extend(map(float, fields))
        except ValueError as error:
            raise tables.fault(path, line, str(error)) from None
        tokens[token] = None
    if not tokens:
        raise MXNetValueError(f"{path} holds no vectors")
    return list(tokens), np.frombuffer(numbers, np.float32).reshape(-1, width)


def _folder(root: Any, kind: str) -> Path:
    return Path(settings.mxnet_home / "embeddings" if root is None else root).expanduser() / kind


@register
class GloVe(CustomEmbedding):
    """Stanford's GloVe vectors, downloaded to `embedding_root/glove` if they are not there."""

    def __init__(
        self,
        pretrained_file_name: str = "glove.840B.300d.txt",
        embedding_root: Any = None,
        init_unknown_vec: Callable[..., Any] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        name = choice(self, "pretrained_file_name", pretrained_file_name, _GLOVE_FILES)
        path = _folder(embedding_root, "glove") / name
        published(path, "gluon/embeddings/glove", *_GLOVE_FILES[name])
        super().__init__(path, " ", "utf8", init_unknown_vec, vocabulary, **kwargs)


@register
class FastText(CustomEmbedding):
    """fastText's vectors, from a `.vec` file in `embedding_root/fasttext`. None is downloaded."""

    def __init__(
        self,
        pretrained_file_name: str = "wiki.simple.vec",
        embedding_root: Any = None,
        init_unknown_vec: Callable[..., Any] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        path = _folder(embedding_root, "fasttext") / pretrained_file_name
        if not path.is_file():
            raise MXNetValueError(f"FastText: get the vectors from fasttext.cc, and save as {path}")
        super().__init__(path, " ", "utf8", init_unknown_vec, vocabulary, **kwargs)


class CompositeEmbedding(TokenEmbedding):
    """The tokens of `vocabulary`, with the vectors of `token_embeddings` side by side."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        sources = token_embeddings if isinstance(token_embeddings, list) else [token_embeddings]
        if not sources or not all(isinstance(source, TokenEmbedding) for source in sources):
            refuse(self, "token_embeddings", "an embedding, or a list of them", token_embeddings)
        self._adopt(vocabulary, sources)
