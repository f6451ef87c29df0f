"""The list of passes at the head of `minigluon.compiler` is the order in which they run."""

import pkgutil
import re
import sys

import numpy as np
import pytest

import minigluon as mx
from minigluon import compiler
from minigluon.compiler import ir
from minigluon.compiler.runtime.program import Program


@pytest.mark.filterwarnings("ignore:minigluon is running on NumPy")
def test_the_passes_run_as_listed():
    listed = re.findall(r"^    (\S+)", compiler.__doc__, re.MULTILINE)
    passes = [pkgutil.resolve_name(f"{compiler.__name__}.{name}") for name in listed]
    functions = [each.__init__ if isinstance(each, type) else each for each in passes]
    names = {function.__code__: name for function, name in zip(functions, listed)}
    graph = ir.Graph.of(lambda x: x * ir.host_call(lambda x: [x], [-x], [x.type], "same")[0], (3,))
    started = {}

    def note(frame, event, argument):
        if frame.f_code in names:
            started[names[frame.f_code]] = None

    with mx.config.override(backend="auto"):
        sys.setprofile(note)
        try:
            Program(graph, mx.cpu()).derivative((True,)).forward.run([np.ones(3, np.float32)])
        finally:
            sys.setprofile(None)
    assert len(listed) > 5
    assert list(started) == listed
