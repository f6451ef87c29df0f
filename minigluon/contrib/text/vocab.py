"""`Vocabulary`, under the module path that it has in MXNet."""

from minigluon.gluon.contrib.data.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
