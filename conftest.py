"""What all tests share: seeds, the verifier, Hypothesis's settings, `--all`, and `on_reference`."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minigluon as mx
from minigluon.compiler.ir import Graph
from minigluon.compiler.ir.verify import verify
from minigluon.core import dispatch
from minigluon.ops.extended.custom import DEFINERS

settings.register_profile(
    "quick",
    max_examples=int(os.environ.get("EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("all", settings.get_profile("quick"), max_examples=600)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the slow tests, and more examples")


def pytest_configure(config):
    settings.load_profile("all" if config.getoption("--all") else "quick")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not mx.context.num_gpus():
        pytest.skip("needs a GPU, or tools/simulate_gpu")


@pytest.fixture(autouse=True, scope="session")
def every_graph_verified():
    """Each pass ends by making a `Graph`, so this runs the verifier after each of them."""
    make = Graph.__init__

    def make_and_verify(graph, *arguments, **named):
        make(graph, *arguments, **named)
        verify(graph)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Graph, "__init__", make_and_verify)
        yield


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)
    np.random.seed(0)


@pytest.fixture(autouse=True)
def full_precision_afterwards():
    yield
    mx.contrib.amp.amp._switch(None)  # `amp.init` holds for the whole process.


@pytest.fixture(autouse=True)
def same_custom_operators_afterwards():
    """Undo a test's use of a name that another test's module registered when it was imported."""
    before = dict(DEFINERS)
    yield
    if any(DEFINERS[name] is not definer for name, definer in before.items()):
        DEFINERS.update(before)
        dispatch.forget_programs()


@pytest.fixture
def on_reference():
    """Compile nothing. This is for tests of meaning; others cover the kernels."""
    with mx.config.override(backend="reference"):
        yield
