"""Whole training steps: on several devices, without waits, and without spilled registers."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from gpu_harness import GPU, needs_simulator, needs_two_gpus, python, randn
from hub_support import tiny
from shorthands import block_of, tracked, values

import minigluon as mx
from minigluon import autograd, gluon
from minigluon.compiler.backend.cuda import compiler, driver
from minigluon.gluon import nn


class Attention(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 128), nn.LayerNorm()
        self.mix, self.out = nn.Dense(384, flatten=False), nn.Dense(128, flatten=False)
        self.gelu, self.drop = nn.GELU(), nn.Dropout(0.1)

    def hybrid_forward(self, F, tokens):
        x = self.embed(F.abs(tokens))
        q, k, v = (
            y.reshape((0, 0, 4, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
            for y in F.split(self.mix(x), 3, axis=2)
        )
        heads = F.batch_dot(self.drop(F.softmax(F.batch_dot(q, k, transpose_b=True) / 6)), v)
        joined = heads.reshape((-4, -1, 4, 0, 0)).transpose((0, 2, 1, 3)).reshape((0, 0, -1))
        return self.norm(x + self.drop(self.gelu(self.out(joined)))).mean(1)


def convolutional():
    first = [nn.Conv2D(16, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D()]
    return [*first, nn.Conv2D(32, 3, strides=2), nn.GlobalAvgPool2D()]


MODELS = {
    "perceptron": (lambda: [nn.Dense(64, activation="relu")], (32, 40)),
    "convolutional": (convolutional, (4, 3, 16, 16)),
    "attention": (lambda: [Attention()], (2, 32)),
    "recurrent": (lambda: [gluon.rnn.LSTM(32, layout="NTC")], (4, 3, 16)),
}


def training(model, contexts, optimizer="adam"):
    """Return a network, and a function that takes one step on the same batch."""
    (layers, shape), net = MODELS[model], nn.HybridSequential()
    mx.random.seed(1)
    np.random.seed(1)
    net.add(*layers(), nn.Dense(10))
    net.initialize(mx.init.Xavier(), contexts)
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    net.hybridize()
    loss.hybridize()
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.01})
    batch = randn(*shape, ctx=mx.cpu()), mx.nd.arange(shape[0]) % 10

    def step():
        parts = [gluon.utils.split_and_load(x, contexts) for x in batch]
        with autograd.record():
            losses = [loss(net(x), y) for x, y in zip(*parts)]
        autograd.backward(losses)
        trainer.step(shape[0])
        return losses

    return net, step


@pytest.mark.parametrize("model", MODELS)
def test_steps_equal_those_on_the_cpu(model):
    def losses(ctx):
        _, step = training(model, [ctx], "sgd")
        return [step()[0].asnumpy() for _ in range(3)]

    with mx.config.override(backend="reference"):
        expected = losses(mx.cpu())
    np.testing.assert_allclose(losses(GPU), expected, 1e-3, 1e-4)


@needs_two_gpus
def test_two_devices_train_as_one_does():
    def weights(contexts):
        net, step = training("perceptron", contexts, "sgd")
        for _ in range(3):
            step()
        return [x.asnumpy() for x in net[0].weight.list_data()]

    (alone,), (first, second) = weights([GPU]), weights([GPU, mx.gpu(1)])
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, alone, 1e-4, 1e-6)


@needs_simulator
@pytest.mark.parametrize("model, devices", [*((model, 1) for model in MODELS), ("perceptron", 2)])
def test_a_step_never_waits_and_keeps_no_memory(model, devices):
    from simulated_gpu.machine import counts

    _, step = training(model, [mx.gpu(i) for i in range(devices)])
    step(), step()
    before, (free, _) = counts.copy(), mx.context.gpu_memory_info(0)
    step()
    assert mx.context.gpu_memory_info(0)[0] >= free
    (loss, *_) = step()
    assert counts["waits"] == before["waits"] and counts["launches"] > before["launches"]
    loss.asnumpy()
    assert counts["waits"] > before["waits"]


@pytest.mark.parametrize("model", MODELS)
def test_no_kernel_spills_registers(model, monkeypatch):
    sources, load = set(), compiler.load

    def spy(given, device):
        sources.update(given := list(given))
        return load(given, device)

    monkeypatch.setattr(compiler, "load", spy)
    training(model, [GPU])[1]()
    assert sources
    for source in sources:
        options = ["-arch=sm_90", "--ptxas-options=-v", "--no-cache", *compiler.OPTIONS]
        log = driver.compile_source(compiler.with_prelude(source), options).log
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, source


@pytest.mark.parametrize("epochs, due", [(1, 50), pytest.param(3, 90, marks=pytest.mark.slow)])
def test_the_quickstart_learns_and_its_parameters_load_on_the_cpu(epochs, due, tmp_path):
    pytest.importorskip("sklearn")
    pytest.importorskip("tqdm")
    from sklearn.datasets import load_digits

    script, saved = (str(Path(__file__).parents[2] / "tutorials/digits.py"), str(tmp_path / "p"))
    said = python(script, "--gpu", "--epochs", str(epochs), "--save", saved)
    assert float(re.search(r"images: ([\d.]+)%", said)[1]) > due
    net, digits = runpy.run_path(script)["build_network"](), load_digits()
    net.load_parameters(saved, mx.cpu())
    guesses = net(mx.nd.array(digits.images[:, None] / 16)).argmax(1).asnumpy()
    assert 100 * (guesses == digits.target).mean() > due


def test_a_branch_that_was_not_taken_leaves_its_gradients_alone():
    def choose(F, choice, a, b):
        return F.contrib.cond(choice, lambda: a * 2, lambda: b * 3)

    block, a, b = block_of(choose), tracked([1], ctx=GPU), tracked([1], ctx=GPU)
    for choice, grads in ((1, [[2], [0]]), (0, [[2], [3]])):
        with autograd.record():
            block(mx.nd.array([choice], GPU), a, b).backward()
        assert [values(a.grad), values(b.grad)] == grads


def test_a_decoder_with_8_bit_weights_generates_as_on_the_cpu():
    model, prompts, mask = tiny(num_hidden_layers=1), [[1, 2, 3], [0, 4, 5]], [[1, 1, 1], [0, 1, 1]]
    with mx.config.override(backend="reference"):
        gluon.quantize(model)
        expected = model.generate(prompts, 3, mask=mask).tolist()
    model.collect_params().reset_ctx(GPU)
    text = model.generate(prompts, 3, mask=mask)
    assert text.context == GPU and text.tolist() == expected
