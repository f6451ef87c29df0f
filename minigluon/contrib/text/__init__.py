"""`mx.contrib.text`: counting and numbering tokens, and reading their vectors."""

from minigluon.contrib.text import embedding, utils, vocab

__all__ = ["embedding", "utils", "vocab"]
