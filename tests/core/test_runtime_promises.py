import numpy as np
import pytest

from minigluon import ir
from minigluon.backend import reference
from minigluon.backend.cuda import driver
from minigluon.runtime import features


@pytest.mark.parametrize("op", ["floor", "ceil", "trunc"])
def test_rounding_integers_on_numpy_gives_new_memory(op):
    data = np.array([1, -2], np.int32)
    x = ir.placeholder(data.shape, data.dtype)
    (result,) = reference.Executable(ir.Graph((x,), (ir.apply(op, x),)), ())([data])
    assert result.tolist() == [1, -2] and not np.shares_memory(result, data)


@pytest.mark.parametrize(
    ("gpus", "installed", "enabled"), [(1, True, True), (1, False, False), (0, True, False)]
)
def test_nccl_is_a_feature_where_it_can_be_used(monkeypatch, gpus, installed, enabled):
    monkeypatch.setattr(features, "num_gpus", lambda: gpus)
    monkeypatch.setattr(driver, "has_nccl", lambda: installed)
    assert dict(features.feature_list())["NCCL"] is enabled
