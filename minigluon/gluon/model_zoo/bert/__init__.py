"""BERT: the encoder, a classifier, and weights and tokenizers from the Hugging Face hub."""

from minigluon.gluon.model_zoo.bert.config import BERTConfig
from minigluon.gluon.model_zoo.bert.model import BERTClassifier, BERTModel
from minigluon.gluon.model_zoo.bert.tokenizer import BERTTokenizer

__all__ = ["BERTClassifier", "BERTConfig", "BERTModel", "BERTTokenizer"]
