"""Metrics add up on the device, and give what they give on the CPU."""

import copy

import numpy as np
import pytest
from gpu_harness import GPU, needs_simulator, needs_two_gpus

import minigluon as mx
from minigluon import metric, nd

generator = np.random.default_rng(0)
LABELS, SCORES = generator.integers(0, 2, 30), generator.dirichlet(np.ones(2), 30)
pytestmark = pytest.mark.usefixtures("on_reference")  # For the CPU. A GPU ignores it.
PARTS = [slice(12), slice(12, 24), slice(24, None)]


def scorers():
    named = ["acc", "top_k_acc", "ce", "loss", "mae", "mse", "rmse", "f1", "mcc"]
    return metric.create([*named, metric.Perplexity(0), metric.F1(average="micro")])


def feed(scorer, places, dtype="float32", parts=PARTS):
    for part, (of_labels, of_preds) in zip(parts, places):
        scorer.update(nd.array(LABELS[part], of_labels), nd.array(SCORES[part], of_preds, dtype))
    return scorer


def on_cpu(dtype="float32", parts=PARTS):
    return pytest.approx(feed(scorers(), [(mx.cpu(), mx.cpu())] * 3, dtype, parts).get()[1])


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_batches_from_anywhere_add_up(dtype):
    scorer = feed(scorers(), [(GPU, GPU), (mx.cpu(), GPU), (mx.cpu(), mx.cpu())], dtype)
    assert scorer.get()[1] == on_cpu(dtype)


@needs_two_gpus
def test_batches_on_two_devices_add_up():
    places = [(GPU, GPU), (mx.gpu(1), mx.gpu(1)), (mx.gpu(1), GPU)]
    assert feed(scorers(), places).get()[1] == on_cpu()


def test_sums_on_the_device_are_copied_reset_and_read_like_others():
    scorer = feed(scorers(), [(GPU, GPU)])
    scorer.reset()
    twin = copy.deepcopy(feed(scorer, [(GPU, GPU)]))
    feed(scorer, [(GPU, GPU)], parts=PARTS[1:]).reset_local()
    feed(scorer, [(GPU, GPU)], parts=PARTS[2:])
    assert scorer.get_metric(0).num_inst == 6
    assert scorer.get()[1] == on_cpu(parts=PARTS[2:])
    assert scorer.get_global()[1] == on_cpu()
    assert twin.get()[1] == on_cpu(parts=PARTS[:1])


@pytest.mark.parametrize("name, words", [("ce", "from 0 to 1"), ("f1", "two classes")])
def test_a_bad_label_is_reported_by_get(name, words):
    scorer = metric.create(name)
    scorer.update(nd.arange(12, ctx=GPU), nd.array(SCORES[:12], GPU))
    with pytest.raises(mx.MXNetError, match=words):
        scorer.get()


@needs_simulator
def test_only_get_waits():
    from simulated_gpu.machine import counts

    scorer, before = scorers(), counts["waits"]
    feed(scorer, [(GPU, GPU), (mx.cpu(), GPU), (GPU, GPU)])
    assert counts["waits"] == before
    assert scorer.get()[1] == on_cpu()
    assert counts["waits"] > before
