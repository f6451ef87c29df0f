import json

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd, profiler
from minigluon.gluon import nn, rnn


@pytest.fixture(autouse=True)
def trace(tmp_path):
    path = tmp_path / "trace.json"
    profiler.set_config(filename=path)
    yield path
    profiler.set_config(filename=path)
    profiler.dump()
    profiler.dumps(reset=True)


def totals(category="operator", **options):
    return json.loads(profiler.dumps(format="json", **options))["Time"].get(category, {})


def network(hybridize):
    net = nn.HybridSequential(prefix="net_")
    net.add(nn.Dense(4, "tanh", prefix="first_"), nn.Dense(2, prefix="second_"))
    net.initialize()
    net.hybridize(hybridize)
    return net


def step(net, x):
    with autograd.record():
        y = net(x)
    y.backward()
    return [y.asnumpy(), *(p.grad().asnumpy() for p in net.collect_params().values())]


@pytest.mark.parametrize("hybridize", [False, True])
def test_time_is_told_by_kernel_and_by_block_and_results_stay(hybridize):
    net, x = network(hybridize), nd.random.normal(shape=(3, 5))
    expected = step(net, x)  # What is cached by now must be seen all the same.
    profiler.set_state("run")
    for got, wanted in zip(step(net, x), expected):
        np.testing.assert_array_equal(got, wanted)
    profiler.set_state("stop")
    step(net, x)
    kernels, blocks = totals(), totals("block")
    assert kernels["FullyConnected"]["Count"] >= 2
    assert "_backward_FullyConnected" in kernels
    assert {"net.0 (first)", "net.1 (second)", "net.1 (second) (backward)"} <= blocks.keys()
    by_kernel, by_block = (sum(x["Total"] for x in rows.values()) for rows in (kernels, blocks))
    assert by_block == pytest.approx(by_kernel, abs=1e-4)
    assert "net.1 (second) (backward)" in profiler.dumps()


def test_a_loop_is_one_step():
    net, x = rnn.RNN(2), nd.ones((3, 1, 2))
    net.initialize()
    net.hybridize()
    expected = net(x).asnumpy()
    profiler.set_state("run")
    np.testing.assert_array_equal(net(x).asnumpy(), expected)
    assert any("RNN" in name for name in totals())


def test_pausing_sorting_and_resetting():
    x = nd.ones(3)
    profiler.set_state("run")
    for _ in range(2):
        x.sqrt()
    x.exp()
    profiler.pause()
    x.exp().log()
    profiler.resume()
    assert [(n, row["Count"]) for n, row in totals(sort_by="count").items()] == [
        ("sqrt", 2),
        ("exp", 1),
    ]
    assert list(totals(sort_by="count", ascending=True)["exp"]) == [
        *("Count", "Total", "Min", "Max", "Avg")
    ]
    profiler.dumps(reset=True)
    empty = {"Time": {}, "Memory": {}, "Unit": {"Time": "ms", "Memory": "kB"}}
    assert json.loads(profiler.dumps(format="json")) == empty


def test_the_trace_holds_kernels_and_the_users_marks(trace):
    x, domain = nd.ones(3), profiler.Domain('my "own"')
    profiler.set_state("run")
    with domain.new_task("task"), domain.new_frame("frame"), profiler.Event("event"):
        x.exp()
    counter = domain.new_counter("count", 3)
    counter += 2
    counter -= 1
    domain.new_marker("here").mark()
    profiler.dump()
    x.log()
    events = {event["name"]: event for event in json.loads(trace.read_text())["traceEvents"]}
    assert events.keys() == {"exp", "task", "frame", "event", "count", "here"}
    task, kernel = events["task"], events["exp"]
    assert task["ts"] < kernel["ts"] < task["ts"] + task["dur"]
    assert __file__ in kernel["args"]["calls"][0]
    assert events["count"]["args"] == {"count": 4}
    assert totals(domain.name).keys() == {"task", "count"}


def test_options_are_honoured(trace):
    profiler.set_config(filename=trace, profile_imperative=False, continuous_dump=True)
    profiler.set_state("run")
    nd.ones(2).exp()
    profiler.set_state("stop")
    assert totals() == {} and json.loads(trace.read_text())["traceEvents"] == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: profiler.set_config(file_name="x"), "'filename'"),
        (lambda: profiler.set_config(dump_period=-1), "dump_period"),
        (lambda: profiler.set_state("go"), "'stop', 'run'"),
        (lambda: profiler.dumps(sort_by="name"), "'total', 'avg'"),
        (lambda: profiler.pause("server"), "no servers"),
        (lambda: profiler.Event("e").stop(), "start"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()


@pytest.mark.gpu
def test_kernels_on_a_gpu_are_timed_one_by_one():
    net, x = network(True), nd.ones((3, 5), mx.gpu())
    net.collect_params().reset_ctx(mx.gpu())
    expected = net(x).asnumpy()
    profiler.set_state("run")
    np.testing.assert_array_equal(net(x).asnumpy(), expected)
    assert sum(row["Count"] for row in totals().values()) == len(mx.explain(net, x).forward)
