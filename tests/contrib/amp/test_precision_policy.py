"""Which dtype each operator runs in under `amp.init`."""

import threading

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon import nn
from minigluon.ops.registry import OPERATORS
from minigluon.support import config

pytestmark = pytest.mark.usefixtures("on_reference")

in_both_modes = pytest.mark.parametrize("hybridized", [False, True])


def ones(*shape, dtype="float32"):
    return nd.ones(shape or (2, 2), dtype=dtype)


def name_of(array):
    return np.dtype(array.dtype).name


def apply(function, *arrays, hybridized=False):
    block = nn.HybridLambda(function)
    block.hybridize(hybridized)
    return block(*arrays)


# A function of a float32 array and one in the target dtype, and the dtype that it gives.
CALLS = {
    "dot": (lambda F, x, h: F.dot(x, x), "target"),
    "dense": (lambda F, x, h: F.FullyConnected(h, x, x[0], num_hidden=2), "target"),
    "convolution": (
        lambda F, x, h: F.Convolution(
            x.reshape(1, 2, 2), x.reshape(1, 2, 2), kernel=2, num_filter=1, no_bias=True
        ),
        "target",
    ),
    "softmax": (lambda F, x, h: F.softmax(h), "float32"),
    "method": (lambda F, x, h: h.sum(), "float32"),
    "power of a number": (lambda F, x, h: h**2, "float32"),
    "norm": (lambda F, x, h: F.LayerNorm(h, x[0], x[1]), "float32"),
    "condition met": (lambda F, x, h: F.Activation(h, act_type="softrelu"), "float32"),
    "condition not met": (lambda F, x, h: F.Activation(h, act_type="tanh"), "target"),
    "neutral": (lambda F, x, h: F.relu(h) * 2 + h, "target"),
    "mixed": (lambda F, x, h: h + x, "float32"),
    "mixed join": (lambda F, x, h: F.concat(h, x), "float32"),
    "mixed choice": (lambda F, x, h: F.where(h, h, x), "float32"),
    "mixed slope": (lambda F, x, h: F.LeakyReLU(h, x[0], act_type="prelu"), "float32"),
    "condition": (lambda F, x, h: F.where(x, h, h), "target"),
    "index": (lambda F, x, h: F.pick(h, x[0]), "target"),
    "subscript": (lambda F, x, h: h[x[0]], "target"),
    "tokens": (lambda F, x, h: F.Embedding(x, h, input_dim=2, output_dim=2), "target"),
    "lengths": (lambda F, x, h: F.SequenceMask(h, x[0], use_sequence_length=True), "target"),
    "shape only": (lambda F, x, h: F.reshape_like(h, x), "target"),
    "integers": (lambda F, x, h: x.astype("int32").sum(), "int32"),
    "float64": (lambda F, x, h: F.dot(x.astype("float64"), x.astype("float64")), "float64"),
}


@in_both_modes
@pytest.mark.parametrize("target", ["float16", "bfloat16"])
@pytest.mark.parametrize("case", CALLS)
def test_each_kind_of_operator_gives_its_dtype(case, target, hybridized):
    function, expected = CALLS[case]
    plain = function(nd, ones(), ones()).asnumpy()
    amp.init(target)
    result = apply(function, ones(), ones(dtype=target), hybridized=hybridized)
    assert name_of(result) == expected.replace("target", target)
    np.testing.assert_allclose(result.asnumpy().astype(float), plain, rtol=1e-2)


def test_the_default_lists_hold_first_names_of_operators():
    for name in (*amp.list_lp16_ops(), *amp.list_fp32_ops()):
        assert OPERATORS[name].name == name


def test_products_round_their_operands_and_gradients_come_back_in_float32():
    amp.init()
    x = nd.array([[1 + 2**-12]])
    x.attach_grad()
    with autograd.record():
        y = nd.dot(x, nd.array([[3]]))
    y.backward()
    assert (y.asscalar(), x.grad.asscalar(), name_of(x.grad)) == (3, 3, "float32")


def test_sums_and_positions_outgrow_sixteen_bits():
    amp.init("bfloat16")
    assert nd.full((4,), 60000, dtype="float16").sum().asscalar() == 240000
    assert nd.contrib.arange_like(ones(300, dtype="bfloat16")).asnumpy()[-1] == 299


def test_indices_stay_exact_when_their_operator_is_narrowed():
    amp.init(target_precision_ops=["Embedding", "take"])
    table, index = (nd.arange(4100) % 2).reshape(-1, 1), nd.array([4097])
    for found in (nd.take(table, index), nd.Embedding(index, table, 4100, 1)):
        assert (found.asscalar(), name_of(found)) == (1, "float16")


@in_both_modes
@pytest.mark.parametrize("lists", [{}, {"target_precision_ops": ["BatchNorm"]}])
def test_running_statistics_are_updated_in_float32(lists, hybridized):
    amp.init(**lists)
    layer = nn.BatchNorm(in_channels=1)
    layer.initialize()
    layer.hybridize(hybridized)
    with autograd.record():
        assert name_of(layer(nd.array([[1], [5]], dtype="float16"))) == "float16"
    assert layer.running_mean.data().asscalar() == pytest.approx(0.3, rel=1e-6)


@in_both_modes
def test_an_array_that_is_written_to_keeps_its_dtype(hybridized):
    def write(F, x, h):
        h += x
        F.dot(x, x, out=x)
        return h * 1

    amp.init()
    x, h = ones(), ones(dtype="float16")
    apply(write, x, h, hybridized=hybridized)
    assert (name_of(x), name_of(h)) == ("float32", "float16")
    assert x.asnumpy().tolist() == h.asnumpy().tolist() == [[2, 2], [2, 2]]


@in_both_modes
def test_a_change_of_policy_reaches_code_that_has_run(hybridized):
    layer = nn.Dense(2)
    layer.initialize()
    layer.hybridize(hybridized)

    def dtypes():
        return {name_of(y) for y in (layer(ones()), layer(ones(3, 2)), nd.dot(ones(), ones()))}

    assert dtypes() == {"float32"}
    for target in ("float16", "bfloat16"):
        amp.init(target)
        assert dtypes() == {target} and amp.amp._amp_initialized
    amp.amp._switch(None)
    assert dtypes() == {"float32"} and not amp.amp._amp_initialized
    with pytest.raises(mx.MXNetError, match="dtypes must match"):
        ones() + ones(dtype="float16")


def test_init_holds_for_other_threads():
    amp.init()
    seen = []
    thread = threading.Thread(target=lambda: seen.append(name_of(nd.dot(ones(), ones()))))
    thread.start()
    thread.join()
    assert seen == ["float16"]


def test_a_given_list_replaces_its_default_and_beats_the_other():
    half = ones(dtype="float16")
    amp.init(target_precision_ops=["tanh", "sum_axis", "_contrib_div_sqrt_dim"])
    results = nd.tanh(ones()), ones().sum(), nd.contrib.div_sqrt_dim(ones()), nd.dot(ones(), ones())
    assert list(map(name_of, results)) == ["float16", "float16", "float16", "float32"]
    amp.init(fp32_ops=["dot"], conditional_fp32_ops=[("Pooling", "pool_type", ["max"])])
    pooled = [nd.Pooling(half[None], kernel=2, **how) for how in ({}, {"pool_type": "avg"})]
    results = nd.dot(half, half), nd.exp(half), *pooled
    assert list(map(name_of, results)) == ["float32", "float16", "float32", "float16"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"target_dtype": "float32"}, "target_dtype must be 'float16' or 'bfloat16'"),
        ({"target_dtype": "halve"}, "target_dtype"),
        ({"fp32_ops": "dot"}, "fp32_ops must be a list"),
        ({"fp32_ops": [nd.dot]}, "a list of names"),
        ({"fp32_ops": ["dots"]}, "'dots'"),
        ({"fp32_ops": ["multi_all_finite"]}, "can be cast"),
        ({"fp32_ops": ["dot"], "target_precision_ops": ["dot"]}, "both"),
        ({"conditional_fp32_ops": ["Pooling"]}, "operator, attribute"),
        ({"conditional_fp32_ops": [("Pooling", "kind", ["max"])]}, "no attribute 'kind'"),
        ({"conditional_fp32_ops": [("Pooling", "pool_type", ["most"])]}, "pool_type must be"),
    ],
)
def test_wrong_arguments_are_named_and_change_nothing(arguments, complaint):
    with pytest.raises(mx.MXNetError, match=complaint):
        amp.init(**arguments)
    assert name_of(nd.dot(ones(), ones())) == "float32"


def test_casts_between_operators_cost_no_kernel():
    def attend(F, x, h):
        return F.dot(F.softmax(F.dot(h, h)), h) + x

    def steps(h):
        with config.override(backend="native"):
            report = mx.explain(nn.HybridLambda(attend), ones(8, 8), h)
        return [step.kind for step in report.forward]

    plain = steps(ones(8, 8))
    amp.init()
    assert steps(ones(8, 8, dtype="float16")) == plain == ["library", "fused"] * 2


@pytest.mark.parametrize(
    ("given", "narrow", "expected"),
    [
        ("float16 float32 int32", False, "float32 float32 int32"),
        ("float16 float32 float64", True, "float16 float16 float64"),
        ("float16 bfloat16", False, "float32 float32"),
        ("float32 float32", True, "float32 float32"),
    ],
)
def test_multicast_unifies_only_what_mixed_precision_mixes(given, narrow, expected):
    amp.init()
    results = nd.amp_multicast(*(ones(dtype=each) for each in given.split()), cast_narrow=narrow)
    assert list(map(name_of, results)) == expected.split()


@in_both_modes
def test_a_recurrent_layer_takes_states_of_either_precision(hybridized):
    layer, x = gluon.rnn.LSTM(4, bidirectional=True), nd.random.normal(shape=(5, 2, 3))
    layer.initialize(mx.init.Normal(0.5))
    layer.hybridize(hybridized)

    def twice():
        with autograd.record():
            y, _ = layer(x, layer(x, layer.begin_state(2))[1])
        y.backward()
        return y, layer.l0_h2h_weight.grad().copy()

    exact = twice()
    amp.init()
    for low, wanted, dtype in zip(twice(), exact, ("float16", "float32")):
        assert name_of(low) == dtype
        np.testing.assert_allclose(low.asnumpy(), wanted.asnumpy(), atol=5e-3)


@in_both_modes
def test_loops_keep_their_states_dtype_and_branches_may_differ(hybridized):
    def flow(F, x):
        _, looped = F.contrib.foreach(lambda row, state: ([], F.dot(state, x)), x, x)
        _, (grown,) = F.contrib.while_loop(
            lambda state: state.sum() < 10, lambda state: ([], [F.dot(state, x)]), [x], 5
        )
        return looped, grown, F.contrib.cond(x.sum() < 0, lambda: F.dot(x, x), lambda: x * 4)

    amp.init()
    for result in apply(flow, ones(), hybridized=hybridized):
        assert (name_of(result), result.asnumpy().tolist()) == ("float32", [[4, 4], [4, 4]])


# Converted blocks


def network():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(
            nn.Dense(8, "tanh", in_units=2), nn.LayerNorm(in_channels=8), nn.Dense(3, in_units=8)
        )
    net.initialize()
    return net


@pytest.mark.parametrize("naive", [False, True])
@pytest.mark.parametrize("target", ["float16", "bfloat16"])
def test_conversion_changes_the_copy_alone(target, naive):
    net = network()
    with config.override(naive=naive):
        converted = amp.convert_hybrid_block(net, target)
        for batch in (2, 5):
            x = nd.random.normal(shape=(batch, 2))
            low, exact = converted(x), net(x)
            assert (name_of(low), name_of(exact)) == (target, "float32")
            np.testing.assert_allclose(low.asnumpy().astype(float), exact.asnumpy(), atol=5e-3)


def test_a_converted_block_keeps_its_policy_inside_another():
    outer = nn.HybridSequential()
    converted = amp.convert_hybrid_block(network(), "bfloat16")
    outer.add(nn.HybridLambda(lambda F, x: (converted(x), F.dot(x, x, transpose_b=True))))
    outer.hybridize()
    amp.init("float16")
    for batch in (2, 5):
        assert list(map(name_of, outer(ones(batch, 2)))) == ["bfloat16", "float16"]


def test_conversion_honours_lists_and_excluded_names():
    for options in ({"excluded_sym_names": ["net_dense1_fwd"]}, {"fp32_ops": ["FullyConnected"]}):
        assert name_of(amp.convert_hybrid_block(network(), **options)(ones())) == "float32"
    kept_first = amp.convert_hybrid_block(network(), excluded_sym_names=["net_dense0_fwd"])
    assert name_of(kept_first(ones())) == "float16"
    with pytest.raises(mx.MXNetError, match=r"'dense1'.*net_dense1_fwd"):
        amp.convert_hybrid_block(network(), excluded_sym_names=["dense1"])(ones())
    with pytest.raises(mx.MXNetError, match="HybridBlock"):
        amp.convert_hybrid_block(gluon.nn.Sequential())


def test_conversion_can_move_and_shrink_the_parameters(tmp_path):
    net, there = network(), mx.cpu(1)
    small = amp.convert_hybrid_block(net, ctx=there, cast_optional_params=True)
    stored = {name: name_of(p.data(there)) for name, p in small.collect_params().items()}
    assert {name for name in stored if stored[name] == "float16"} == set(
        net.collect_params(".*weight")
    )
    assert name_of(net[0].weight.data(mx.cpu())) == "float32"
    net.save_parameters(tmp_path / "net.params")
    plain = amp.convert_hybrid_block(network())
    plain.load_parameters(tmp_path / "net.params")
    np.testing.assert_array_equal(small(ones().copyto(there)).asnumpy(), plain(ones()).asnumpy())


@pytest.mark.parametrize("shrunk", [False, True])
def test_a_converted_block_is_exported_with_its_casts(shrunk, tmp_path):
    converted = amp.convert_hybrid_block(network(), cast_optional_params=shrunk)
    x = nd.random.normal(shape=(3, 2))
    expected = converted(x).asnumpy()
    converted.export(tmp_path / "net")
    files = tmp_path / "net-symbol.json", ["data"], tmp_path / "net-0000.params"
    np.testing.assert_array_equal(
        gluon.SymbolBlock.imports(*files)(x).asnumpy(), expected, strict=True
    )


@in_both_modes
def test_a_modulated_convolution_takes_the_mask_that_its_own_convolution_made(hybridized):
    layer = gluon.contrib.cnn.ModulatedDeformableConvolution(2, kernel_size=1)
    layer.initialize()
    plain = layer(ones(1, 1, 2, 2)).asnumpy()
    amp.init()
    layer.hybridize(hybridized)
    np.testing.assert_allclose(layer(ones(1, 1, 2, 2)).asnumpy(), plain, rtol=1e-2)
