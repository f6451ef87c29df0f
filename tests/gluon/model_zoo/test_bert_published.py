"""Published weights: agreement with `transformers`, and the fine-tuning tutorial."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from bert_support import BASE, SMALL, from_hub, relative_error

from minigluon import autograd, nd
from minigluon.gluon.model_zoo import bert
from minigluon.gluon.model_zoo.bert.config import layout_of

TEXTS = ["The naïve kernel doesn't fuse anything.", "Short.", "Rivers run to the sea"]
PAIRS = ["It is unquestionably slow!", "Yes", "and never fill it."]


@pytest.mark.parametrize("name", [SMALL, pytest.param(BASE, marks=pytest.mark.slow)])
def test_states_and_gradients_agree_with_transformers(name):
    transformers = pytest.importorskip("transformers", reason="the `peers` extra is not installed")
    import torch

    ours, inputs = from_hub(bert.BERTModel, name), from_hub(bert.BERTTokenizer, name)(TEXTS, PAIRS)
    theirs = transformers.BertModel.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = tokenizer(TEXTS, PAIRS, padding=True, return_tensors="pt")
    valid = encoded["attention_mask"].numpy()
    for array, expected in zip(
        inputs, (encoded["input_ids"], encoded["token_type_ids"], valid.sum(1))
    ):
        assert array.asnumpy().tolist() == expected.tolist()

    ours.hybridize()
    with autograd.record(train_mode=False):
        results = ours(*inputs)
    expected = theirs(**encoded).to_tuple()[:2]
    for result, wanted in zip(results, expected, strict=True):
        assert relative_error(result.asnumpy(), wanted.detach().numpy()) < 1e-4

    heads = [np.random.normal(size=result.shape).astype("float32") for result in results]
    heads[0] *= valid[..., None]
    autograd.backward(list(results), [nd.array(head) for head in heads], train_mode=False)
    torch.autograd.backward(expected, [torch.from_numpy(head) for head in heads])
    names = {path: layout_of("bert").name_of(path) for path in ours.params_by_path()}
    gradients = {path: theirs.get_parameter(name).grad.numpy() for path, name in names.items()}
    for path, parameter in ours.params_by_path().items():
        gradient, wanted = parameter.grad().asnumpy(), gradients[path]
        if path.endswith("key.bias"):  # Softmax ignores a shift, so both sides hold only noise.
            scale = np.linalg.norm(gradients[path.replace("key", "query")])
            assert np.linalg.norm(gradient) < 1e-4 * scale, path
        else:
            assert relative_error(gradient, wanted) < 1e-4, path


def run_tutorial(arguments, monkeypatch, capsys):
    """Return the accuracy and the baseline that the tutorial prints, in per cent."""
    from_hub(bert.BERTModel, SMALL)
    script = Path(__file__).parents[3] / "tutorials" / "bert_finetune.py"
    monkeypatch.setattr(sys, "argv", [script.name, *arguments.split()])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr()
    assert "fine-tuning: 100%" in printed.err
    return map(float, re.findall(r"([\d.]+)%", printed.out))


def test_the_tutorial_runs(monkeypatch, capsys):
    arguments = "--train 16 --held-out 16 --max-length 16"
    accuracy, baseline = run_tutorial(arguments, monkeypatch, capsys)
    assert 0 < accuracy <= 100 and 0 < baseline < 100


@pytest.mark.slow
def test_the_tutorial_beats_the_majority_by_a_wide_margin(monkeypatch, capsys):
    accuracy, baseline = run_tutorial("", monkeypatch, capsys)
    assert accuracy > baseline + 15
