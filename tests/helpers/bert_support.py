"""What the tests of BERT share."""

import numpy as np
import pytest

from minigluon.gluon.model_zoo import bert, hub

SMALL, BASE = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"


def from_hub(kind, name, **options):
    try:
        return kind.from_pretrained(name, **options)
    except hub.HubUnreachableError:
        pytest.skip(f"the Hugging Face hub cannot be reached, and {name} is not cached")


def narrow(layers, dropout=0.0):
    return bert.BERTConfig(50, 32, layers, 2, 64, 16, 2, dropout, dropout)


def relative_error(got, expected):
    return np.linalg.norm(np.float64(got) - expected) / np.linalg.norm(expected)
