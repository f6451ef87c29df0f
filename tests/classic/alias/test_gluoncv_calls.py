"""Calls that GluonCV makes, and that MXNet lets pass."""

import json

import numpy as np
import pytest

import minigluon as mx
from minigluon import MXNetError, gluon, nd, sym


def test_moving_a_parameter_before_it_is_initialized_is_a_value_error():
    with pytest.raises(ValueError, match="has not been initialized"):
        gluon.Parameter("weight", shape=(2,)).reset_ctx(mx.cpu())


def test_an_initializer_object_as_a_note_does_not_replace_the_blocks_initializer():
    x = sym.var("x")
    net = gluon.SymbolBlock(
        sym.FullyConnected(x, num_hidden=1, attr={"__init__": mx.init.Xavier()}), x
    )
    net.initialize(mx.init.Zero())
    assert net(nd.ones((1, 2))).asscalar() == 0


def test_ones_like_takes_the_dtype_that_it_would_give():
    assert nd.ones_like(nd.zeros(2, dtype="int64"), dtype="int64").dtype == np.int64
    with pytest.raises(MXNetError, match="astype"):
        nd.zeros_like(nd.zeros(2), dtype="int64")
    graph = json.loads(sym.ones_like(sym.var("x")).tojson())
    graph["nodes"][1]["attrs"] = {"dtype": "int64"}  # In a file it is only a note.
    assert sym.load_json(json.dumps(graph)).infer_type(x="float32")[1] == [np.float32]


@pytest.mark.parametrize("hybridized", [False, True])
def test_batches_in_shared_memory_count_as_being_on_the_cpu(hybridized):
    shared = mx.Context("cpu_shared", 0)
    batch = nd.stack(nd.ones(3), nd.ones(3), out=nd.empty((2, 3), ctx=shared))
    assert (batch.context, (batch + nd.ones(3)).context) == (shared, mx.cpu())
    net = gluon.nn.Dense(1)
    net.initialize(mx.init.One())
    net.hybridize(hybridized)
    assert (net(batch).context, net(batch).asnumpy().tolist()) == (mx.cpu(), [[3], [3]])


def test_the_interpolation_is_chosen_by_size():
    from minigluon.image.image import _get_interp_method

    sizes = [(), (2, 2, 3, 3), (3, 3, 2, 2), (2, 3, 3, 2)]
    assert [_get_interp_method(9, size) for size in sizes] == [2, 2, 3, 1]
