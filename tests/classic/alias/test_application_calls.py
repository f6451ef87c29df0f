"""Arguments and private names that whole applications count on."""

import gzip
import struct

import numpy as np
import pytest
from shorthands import block_of, run_aliased, values

import minigluon as mx
from minigluon import MXNetError, gluon, nd, sym

pytestmark = pytest.mark.usefixtures("on_reference")
both = pytest.mark.parametrize("hybridized", [False, True])


@both
def test_an_array_stands_for_its_dtype(hybridized):
    def forward(F, x, like):
        return [x.astype(like, copy=False), F.cast(x, dtype=like), F.zeros((1,), dtype=like)]

    results = block_of(forward, hybridized)(nd.ones(2), nd.ones(1, dtype="int64"))
    assert [x.dtype for x in results] == [np.int64] * 3


@pytest.mark.parametrize(
    "name, first, second, want",
    [
        ("maximum", "left", "right", 4),
        ("minimum", "left", "right", 3),
        ("hypot", "left", "right", 5),
        ("power", "base", "exp", 81),
    ],
)
def test_operands_go_by_mxnets_other_names(name, first, second, want):
    x = nd.array([3])
    assert getattr(nd, name)(**{first: x, second: 4}).asscalar() == want
    graph = getattr(sym, name)(**{first: sym.var("x"), second: 4})
    assert graph.eval(x=x)[0].asscalar() == want
    with pytest.raises(MXNetError, match="lhs was given twice"):
        getattr(nd, name)(lhs=x, rhs=x, **{first: x})


def test_broadcast_like_calls_its_model_other():
    assert nd.ones(1).broadcast_like(other=nd.ones(3)).shape == (3,)


def test_numbers_may_come_as_text():
    assert values(nd.array([["1e3", " -2.5"], [b"7", 8]])) == [[1000, -2.5], [7, 8]]
    assert values(nd.array([str(2**53 + 1)], dtype="int64")) == [2**53 + 1]
    assert values(mx.np.array(np.array(["4"]))) == [4]
    for text, dtype in ("cat", "float32"), ("3.5", "int32"), (str(2**70), "int64"), ("300", "int8"):
        with pytest.raises(MXNetError, match="must be real numbers"):
            nd.array([text], dtype=dtype)


def test_slice_like_may_name_an_axis_twice():
    assert nd.slice_like(nd.ones((3, 4)), nd.ones((1, 2)), axes=(1, -1, 1)).shape == (3, 2)


class Scale(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * in_data[1] + aux[0])


@mx.operator.register("scale_columns")
class ScaleProp(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["data", "scale"]

    def list_auxiliary_states(self):
        return ["offset"]

    def infer_shape(self, shapes):
        return [shapes[0], shapes[0][1:]], [shapes[0]], [shapes[0][1:]]

    def create_operator(self, ctx, shapes, dtypes):
        return Scale()


class Scaling(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.scale = self.params.get("scale", shape=(0,), allow_deferred_init=True)
        self.offset = self.params.get("offset", grad_req="null", allow_deferred_init=True)

    def hybrid_forward(self, F, x, scale, offset):
        return F.Custom(x, scale, offset, op_type="scale_columns")


@both
def test_a_custom_operator_tells_the_shapes_of_its_parameters(hybridized):
    layer = Scaling()
    for parameter in layer.collect_params().values():
        parameter.initialize(mx.init.Constant(2))
    layer.hybridize(hybridized)
    assert values(layer(nd.array([[1, 2, 3]]))) == [[4, 6, 8]]
    assert layer.scale.shape == layer.offset.shape == (3,)


def test_published_labels_follow_set_np(tmp_path):
    images, labels = struct.pack(">4I", 2051, 2, 1, 1) + b"ab", struct.pack(">2I2B", 2049, 2, 7, 9)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    digits = gluon.data.vision.MNIST(tmp_path)
    assert type(digits[1][1]) is np.int32
    mx.npx.set_np()
    try:
        (_, batch), (_, one) = next(iter(gluon.data.DataLoader(digits, 2))), digits[1]
        assert values(digits[:][1]) == values(batch) == [7, 9]
        assert (values(one), one.dtype, batch.dtype) == (9, np.int32, np.int32)
    finally:
        mx.npx.reset_np()


def test_the_compression_of_type_none_is_no_compression():
    none = {"type": "none", "threshold": 0.5}
    weight = gluon.Parameter("weight", shape=(1,), init="zeros")
    weight.initialize()
    with mx.autograd.record():
        (weight.data() * 3).backward()
    gluon.Trainer([weight], "sgd", {"learning_rate": 1}, compression_params=none).step(1)
    assert values(weight.data()) == [-3]

    graph = sym.MakeLoss(sym.var("data") * sym.var("weight", shape=(1, 1)))
    module = mx.mod.Module(graph, label_names=None, compression_params=none)
    module.bind([("data", (1, 1))])
    module.init_params(mx.init.Zero())
    module.init_optimizer(optimizer_params={"learning_rate": 1})
    module.forward_backward(mx.io.DataBatch([nd.array([[3]])]))
    module.update()
    assert values(module.get_params()[0]["weight"]) == [[-3]]


def test_what_sockeye_reads_under_the_alias():
    run_aliased("""
        import multiprocessing, urllib
        import mxnet as mx
        from mxnet.contrib import amp

        multiprocessing.pool.Pool, urllib.request.urlretrieve
        assert mx.sym.maximum(left=mx.sym.var("a"), right=2).eval(a=mx.nd.ones(1))[0] == 2

        weight = mx.gluon.Parameter("weight", shape=(1,))
        assert weight._data is None
        weight.initialize()
        assert weight._data is not None
        trainer = mx.gluon.Trainer([weight], "sgd")
        assert not trainer._params_to_init

        amp.init()
        amp.init_trainer(trainer)
        scaler = trainer._amp_loss_scaler
        scaler._scale_seq_len = 7
        scaler._loss_scale, scaler._next_loss_scale, scaler._unskipped = 8, 8, scaler._unskipped
        assert (scaler.growth_interval, scaler.loss_scale) == (7, 8)

        graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="f")
        module = mx.mod.BucketingModule(
            lambda key: (graph, ["data"], []), 1, fixed_param_names=["f_bias"]
        )
        assert module._fixed_param_names == ["f_bias"]
    """)
