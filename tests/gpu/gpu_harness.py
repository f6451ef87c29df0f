"""What the GPU tests share."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

import minigluon as mx

GPU = mx.gpu(0)
SIMULATED = importlib.util.find_spec("simulated_gpu") is not None
needs_simulator = pytest.mark.skipif(not SIMULATED, reason="only the simulator can show this")
needs_two_gpus = pytest.mark.skipif(mx.context.num_gpus() < 2, reason="there is only one GPU")


def randn(*shape, ctx=GPU, dtype="float32"):
    return mx.nd.array(np.random.randn(*shape), ctx, dtype)


def python(*arguments, **environment):
    """Return what a new Python prints, which must succeed."""
    done = subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
