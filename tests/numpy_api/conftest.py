import pytest

from minigluon import config, npx


@pytest.fixture
def on_reference():
    """Compile nothing. These tests are about meaning, and others cover the kernels."""
    with config.override(backend="reference"):
        yield


@pytest.fixture
def numpy_mode():
    npx.set_np()
    yield
    npx.reset_np()
