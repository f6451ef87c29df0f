"""MXNet's small modules: registries, features, logs, the first autograd, and those left out."""

import logging
import pickle

import pytest

import minigluon as mx
from minigluon import autograd, nd
from minigluon.classic import runtime
from minigluon.compiler.backend.cuda import driver


def test_registry_functions_share_one_table_for_a_base_class():
    class Shape:
        def __init__(self, size=1):
            self.size = size

    @mx.registry.get_alias_func(Shape, "shape")("box")
    @mx.registry.get_register_func(Shape, "shape")
    class Square(Shape):
        pass

    assert mx.registry.get_registry(Shape) == {"square": Square, "box": Square}
    assert mx.registry.get_create_func(Shape, "figure")(figure="Box", size=3).size == 3
    assert mx.registry.get_registry(mx.init.Initializer)["xavier"] is mx.init.Xavier


def test_features_bulk_sizes_and_loggers(tmp_path):
    features = mx.runtime.Features()
    assert features.is_enabled("cuda") == (mx.context.num_gpus() > 0)
    with pytest.raises(RuntimeError, match="one of"):
        features.is_enabled("absent")
    with mx.engine.bulk(7):
        assert mx.engine.set_bulk_size(3) == 7
    assert mx.engine.set_bulk_size(0) == 0
    for _ in range(2):
        logger = mx.log.get_logger("habits", tmp_path / "log", level=logging.INFO)
    logger.info("once")
    logger.handlers.pop().close()
    assert (tmp_path / "log").read_text().count("] once") == 1
    assert pickle.loads(pickle.dumps(mx.cpu(2))) is mx.cpu(2)


def test_the_first_autograd_interface():
    old = mx.contrib.autograd
    gradients, result = old.grad_and_loss(lambda x, y: x * y, 1)(nd.array([2]), nd.array([3]))
    assert [x.asscalar() for x in (*gradients, result)] == [2, 6]
    assert old.grad(nd.square)(nd.array([4]))[0].asscalar() == 8
    with old.train_section():
        assert old.set_is_training(False) and not autograd.is_recording()
        old.set_is_training(True)


def test_a_name_that_is_left_out_says_so():
    assert mx.contrib.nd is nd.contrib and mx.img is mx.image and mx.use_np is mx.util.use_np
    for module, name in (
        (mx, "library"),
        (mx.contrib, "quantization"),
        (mx.contrib.onnx, "import_model"),
    ):
        with pytest.raises(AttributeError, match="left out of minigluon"):
            getattr(module, name)


@pytest.mark.parametrize(
    ("gpus", "installed", "enabled"), [(1, True, True), (1, False, False), (0, True, False)]
)
def test_nccl_is_a_feature_where_it_can_be_used(monkeypatch, gpus, installed, enabled):
    monkeypatch.setattr(runtime, "num_gpus", lambda: gpus)
    monkeypatch.setattr(driver, "has_nccl", lambda: installed)
    assert dict(runtime.feature_list())["NCCL"] is enabled
