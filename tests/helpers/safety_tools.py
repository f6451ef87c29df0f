"""Small models, and a child process, for the tests of what must never be lost."""

import os
import subprocess
import sys
import textwrap

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn


def network(units=3):
    net = nn.HybridSequential()
    net.add(nn.Dense(units), nn.BatchNorm(), nn.Dropout(0.3), nn.Dense(2))
    net.initialize()
    return net


def step(net, trainer, x):
    with autograd.record():
        loss = net(x).square().sum()
    loss.backward()
    trainer.step(len(x))


def trained(units=3, optimizer="adam"):
    net = network(units)
    trainer = gluon.Trainer(net.collect_params(), optimizer)
    step(net, trainer, nd.random.normal(shape=(4, 2)))
    return net, trainer


def bits(net):
    return [x.asnumpy().tobytes() for p in net.collect_params().values() for x in p.list_data()]


def graph(units=2):
    return mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=units, name="f"), name="softmax"
    )


def bound(module):
    module.bind([("data", (2, 3))], [("softmax_label", (2,))])
    module.init_params()
    module.init_optimizer()
    return module


def under_a_cap(code, *arguments):
    """Return what `code` prints in a process that may take 128 MiB beyond its imports."""
    start = """
        import resource, sys
        import minigluon as mx
        from minigluon import gluon, nd, recordio, sym
        from minigluon.formats import idx
        now = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (now + (128 << 20),) * 2)
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code), *arguments]
    environment = os.environ | {"MINIGLUON_BACKEND": "reference"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
