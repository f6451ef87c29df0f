"""The comparison with MXNet, run on a stand-in that is minigluon with a few flaws."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from compare_mxnet import __main__ as command
from compare_mxnet import judging, known
from compare_mxnet.cases import Case, Failure

STAND_IN = """
import os
from minigluon import *
from minigluon import nd

nd.cos = nd.sin
nd.tanh = lambda x, tanh=nd.tanh: tanh(x).detach() + 0 * x
nd.exp = lambda x, exp=nd.exp: os._exit(9) if x.ndim == 2 else exp(x)
nd.log = lambda x: os._exit(9)
gluon.nn.ELU = gluon.nn.GELU
gluon.loss.L1Loss = gluon.loss.L2Loss
metric.MAE = metric.MSE
optimizer.Adam = optimizer.SGD
"""


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    (tmp_path / "mxnet.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("MINIGLUON_BACKEND", "reference")

    def run(names):
        status = command.main([sys.executable, "--draws=1", f"--only=\\.({names})$"])
        return status, capsys.readouterr().out

    return run


def test_each_kind_of_flaw_is_found_and_a_crash_is_survived(compare):
    status, output = compare("sin|cos|tanh|exp|log|ELU|Dense|L1Loss|MAE|Adam")
    found = {line.partition("(")[0]: line for line in output.splitlines()[::-1] if "(" in line}
    assert status == 1
    due = {
        "nd.cos": "result 0",
        "nd.tanh": "gradient 0",
        "nd.log": "never compared: the process ended",
        "gluon.nn.ELU": "result 0",
        "gluon.loss.L1Loss": "result 0",
        "metric.MAE": "names",
        "optimizer.Adam": "result 0",
    }
    assert found.keys() == due.keys()
    assert all(words in found[name] for name, words in due.items())


@pytest.mark.slow
def test_no_difference_exits_with_zero(compare):
    status, output = compare("sin|Convolution|LSTMCell|Accuracy|SGD")
    assert status == 0
    assert "over 5 names" in output


@pytest.mark.parametrize(
    "ours, words",
    [
        ({"result 0": np.ones(2, "float64")}, "dtype float64 here"),
        ({"result 0": np.ones((1, 2), "float32")}, "shape (1, 2) here"),
        ({"result 0": np.array([1, np.nan], "float32")}, "1 of 2 values"),
        ({"samples 0": np.ones(2, "float32")}, "['samples 0'] here"),
        (Failure("MXNetError: no"), "MXNetError: no"),
    ],
)
def test_outcomes_are_judged(ours, words):
    case, theirs = Case("operator", "nd.f", "", {}), {"result 0": np.ones(2, "float32")}
    (difference,) = judging.differences(case, ours, theirs)
    assert words in difference.detail


def test_signatures_are_judged():
    def surface(**functions):
        kind = "POSITIONAL_OR_KEYWORD"
        return {f: [(n, kind, d) for n, d in given.items()] for f, given in functions.items()}

    ours = surface(f={"a": "1"}, g={"b": "1", "a": "1"}, h={})
    theirs = surface(f={"a": "2"}, g={"a": "1", "b": "1"}, h={"a": "1"}, i={})
    assert [d.detail for d in judging.differences(Case("surface", "nd", "", {}), ours, theirs)] == [
        "a is 1 here, 2 in MXNet",
        "argument 0 is b here, a in MXNet",
        "takes no a",
        "is missing",
    ]


@pytest.mark.parametrize("reason", known.KNOWN)
def test_each_known_difference_stands_in_the_docs(reason):
    docs = Path(__file__).parents[2] / "docs"
    linked = re.findall(r"\]\((\w+\.md)\)", (docs / "mxnet.md").read_text())
    words = [word for page in ("mxnet.md", *linked) for word in (docs / page).read_text().split()]
    assert reason in " ".join(words)
