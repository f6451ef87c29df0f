"""These tests run on `mx.gpu(0)`, real or simulated. Without one they are not collected."""

import pytest

import minigluon as mx

collect_ignore_glob = [] if mx.context.num_gpus() else ["*.py"]


@pytest.fixture(autouse=True)
def fast_paths():
    with mx.config.override(cudnn=True, cuda_graphs=True):
        yield


def pytest_itemcollected(item):
    item.add_marker("gpu")
