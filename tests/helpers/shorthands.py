"""Small helpers that tests of many folders use."""

import os
import subprocess
import sys
import textwrap

import minigluon as mx
from minigluon import nd
from minigluon.gluon import nn


def values(array):
    return array.asnumpy().tolist()


def tracked(data, grad_req="write", ctx=None):
    """Return an array that has a gradient."""
    x = nd.array(data, ctx)
    x.attach_grad(grad_req)
    return x


def block_of(function, hybridized=True):
    """Return a block that computes `function(F, ...)`."""
    block = nn.HybridLambda(function)
    block.hybridize(hybridized)
    return block


def times_traced(block):
    """Return how often a block's Python code has run on symbols since `hybridize()`."""
    return sum(miss.traced for miss in block._traces.misses)


def run_aliased(text):
    """Run a script in a new process, in which `import mxnet` gives minigluon. It must succeed."""
    root = os.path.dirname(os.path.dirname(mx.__file__))
    paths = os.pathsep.join([root, os.path.join(root, "tools", "src")])
    done = subprocess.run(
        [sys.executable, "-m", "minigluon", "run", "-c", textwrap.dedent(text)],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": paths, "MINIGLUON_BACKEND": "reference"},
    )
    assert done.returncode == 0, done.stderr
