"""The tutorials on language models learn."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from bert_support import from_hub
from hub_support import relative_error, save_tiny_decoder

from minigluon import gluon, nd
from minigluon.gluon import model_zoo


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a tutorial, and return what it printed and the figures that end its lines."""
    monkeypatch.chdir(tmp_path)

    def run(name, arguments=""):
        script = Path(__file__).parents[2] / "tutorials" / name
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        runpy.run_path(str(script), run_name="__main__")
        printed = capsys.readouterr().out
        return printed, [float(x) for x in re.findall(r"^[\w -]+: ([\d.]+)$", printed, re.M)]

    return run


def test_a_small_gpt_beats_the_characters_frequencies(run, on_reference):
    printed, (bits, baseline) = run("small_gpt.py", "--steps 80 --layers 1 --units 32 --length 16")
    assert bits < baseline - 0.5 and printed.count("sample: ") == 3


def test_adapters_lower_the_perplexity_and_rebuild_the_merged_model(run, on_reference):
    save_tiny_decoder("base")
    size = "--steps 20 --length 16 --held-out 8 --rate 0.03"
    _, (before, after) = run("lora_finetune.py", f"--model base {size} --adapter a --save merged")
    assert after < before / 2
    adapted, tokens = model_zoo.from_pretrained("base"), nd.array([[5, 6, 7]])
    gluon.lora.load(adapted, "a")
    assert relative_error(adapted(tokens), model_zoo.from_pretrained("merged")(tokens)) < 1e-5


@pytest.mark.slow
def test_adapters_lower_a_published_models_perplexity(run):
    from_hub(model_zoo.Tokenizer, "distilbert/distilgpt2")
    _, (before, after) = run("lora_finetune.py", "--steps 20 --held-out 16")
    assert after < 0.9 * before
