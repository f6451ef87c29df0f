import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import minigluon as mx
from minigluon import autograd, cli, nd
from minigluon.gluon import nn, rnn
from minigluon.support import config

pytestmark = pytest.mark.usefixtures("on_reference")


def chain(x):
    for _ in range(80):
        x = x.tanh()
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda F, x: F.dot(x, x).exp(), "a matrix product is a library call, which writes"),
        (lambda F, x: F.dot(x.exp(), x), "a matrix product is a library call, which reads"),
        (lambda F, x: x - x.sum(0, keepdims=True), "a reduction over columns"),
        (lambda F, x: F.softmax(x).T + x, "in another order than it is made (transpose)"),
        (lambda F, x: F.softmax(x).take(x[0]), "a lookup needs its whole table"),
        (lambda F, x: F.softmax(F.softmax(x).reshape((2, 8))), "different rows"),
        (lambda F, x: F.softmax(F.concat(x.exp(), x.sin())), "joining or padding"),
        (lambda F, x: chain(x), "the limit on operands or on work"),
        (lambda F, x: F.linalg.inverse(x.exp()), "a host call"),
    ],
)
def test_each_cut_has_its_reason(function, reason):
    report = mx.explain(nn.HybridLambda(function), nd.ones((4, 4)))
    cuts = [(i, cut) for i, step in enumerate(report.forward) for cut in step.cuts]
    assert cuts and all(cut.position < i and reason in cut.reason for i, cut in cuts)
    assert reason in repr(report)


def test_a_cut_says_that_fusion_is_off():
    with config.override(fusion=False):
        first, second = mx.explain(nn.HybridLambda(lambda F, x: x.exp() + 1), nd.ones(3)).forward
    assert first.reasons == []
    assert second.reasons == ["cut from 1: fusion across operators is switched off"]


def test_a_cut_belongs_to_the_step_that_reads_and_not_to_one_like_it():
    def centered(F, x, y):
        part = (x + y)[2::2]
        return F.take(part - part.mean(keepdims=True), F.arange(5))

    with autograd.record():
        steps = mx.explain(nn.HybridLambda(centered), nd.ones(17), nd.ones(17)).backward
    cuts = [(i, cut) for i, step in enumerate(steps) for cut in step.cuts]
    assert cuts and all(cut.position < i for i, cut in cuts)


def test_the_steps_of_a_loop_have_reasons_too():
    net = rnn.LSTM(3)
    net.initialize()
    text = repr(mx.explain(net, nd.ones((4, 2, 3))))
    assert "a loop or branch" in text and "a matrix product" in text


def test_each_retrace_has_its_reason():
    net = nn.HybridLambda(lambda F, x, scale: x * scale)
    net.hybridize()
    for size, scale in ((2, 5), (2, 5), (3, 5), (3, 6)):
        net(nd.ones(size), scale)
    with autograd.train_mode():
        net(nd.ones(2), 5)
    retraces = mx.explain(net, nd.ones(2), 5).retraces
    assert all(__file__ in line for line in retraces)
    assert [(line.split()[0], line.split(": ")[1]) for line in retraces] == [
        ("planned", "input 0 was float32[2], and is float32[3]"),
        ("traced", "the arguments were (array, 5), and are (array, 6)"),
        ("traced", "training was False, and is True"),
    ]


def test_a_retrace_says_that_the_code_reads_a_shape():
    net = nn.HybridLambda(lambda F, x: x / x.shape[0])
    net.hybridize()
    net(nd.ones(2)), net(nd.ones(3))
    assert "and is float32[3]; the code reads a shape" in repr(mx.explain(net, nd.ones(2)))


def test_the_picture_has_a_box_for_each_step_and_escapes_names(tmp_path):
    net = nn.Dense(2, "relu", prefix='<script>&"\0_')
    net.initialize()
    report = mx.explain(net, nd.ones((2, 3)))
    report.save(tmp_path / "net.svg")
    assert (tmp_path / "net.svg").read_text() == report._repr_svg_()
    root = ElementTree.parse(tmp_path / "net.svg").getroot()
    tags = [element.tag.split("}")[1] for element in root.iter()]
    assert set(tags) == {"svg", "rect", "text", "path"}
    assert tags.count("rect") == 1 + len(report.forward) + len(report.backward)
    assert 'FullyConnected in <script>&"?' in "".join(root.itertext())
    with pytest.raises(mx.MXNetError, match="svg"):
        report.save(tmp_path / "net.png")


def test_naive_runs_a_hybridized_blocks_code_on_values_each_time():
    seen = []
    net = nn.HybridLambda(lambda F, x: seen.append((x + 1).asscalar()) or x)
    net.hybridize()
    with config.override(naive=True):
        net(nd.array([1])), net(nd.array([2]))
    assert seen == [2, 3]


def test_diagnose_prints_versions_and_tries_a_kernel(capsys, monkeypatch):
    monkeypatch.setenv("MXNET_GLUON_REPO", "password")
    assert cli.main(["diagnose"]) == 0
    text = capsys.readouterr().out
    assert mx.__version__ in text and "numpy " in text and "password" not in text
    assert "CPU kernel    agrees with the reference" in text


def test_diagnose_goes_on_without_a_compiler():
    command = [sys.executable, "-m", "minigluon", "diagnose"]
    text = subprocess.check_output(command, env=os.environ | {"CC": "false"}, text=True)
    assert "CC=false" in text and "none works" in text and "\nGPU " in text
