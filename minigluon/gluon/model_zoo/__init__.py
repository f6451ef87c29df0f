"""Ready-made networks, and loaders for their published weights."""

from typing import TYPE_CHECKING

from minigluon.support import lazy

__getattr__ = lazy.submodules(
    __name__,
    *("bert", "decoder", "hub", "model_store", "pretrained", "tokenizer", "vision"),
    Decoder="decoder:Decoder",
    Tokenizer="tokenizer:Tokenizer",
    from_config="pretrained:from_config",
    from_pretrained="pretrained:from_pretrained",
)

if TYPE_CHECKING:
    from minigluon.gluon.model_zoo import bert, model_store, vision
    from minigluon.gluon.model_zoo.decoder import Decoder
    from minigluon.gluon.model_zoo.pretrained import from_config, from_pretrained
    from minigluon.gluon.model_zoo.tokenizer import Tokenizer

__all__ = [
    "Decoder",
    "Tokenizer",
    "bert",
    "from_config",
    "from_pretrained",
    "model_store",
    "vision",
]
