import pytest

from minigluon import config


@pytest.fixture(autouse=True)
def reference_backend():
    """Graphs and files do not depend on the back end, and this one compiles nothing."""
    with config.override(backend="reference"):
        yield
