"""A hybridized block at sizes and numbers that it has not seen: the same answers, and no stall."""

import copy
import dataclasses
import functools
import json
import math
import pickle

import numpy as np
import pytest
from fuzz import resized_graphs
from hypothesis import given, settings
from hypothesis import strategies as st
from shorthands import block_of, times_traced, tracked, values

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.compiler.backend import compiling
from minigluon.compiler.backend.cpu import compiler
from minigluon.gluon import nn, rnn
from minigluon.gluon.model_zoo import bert


@pytest.fixture
def plans(monkeypatch):
    """The graphs that have been planned."""
    made, make_plan = [], compiling.make_plan

    def noting(graph, *arguments):
        made.append(graph)
        return make_plan(graph, *arguments)

    monkeypatch.setattr(compiling, "make_plan", noting)
    return made


def normal(*shape):
    return nd.array(np.random.RandomState(sum(shape)).randn(*shape))


def step_bits(block, *inputs):
    mx.random.seed(0)
    with autograd.record():
        results = block(*inputs)
        first = results[0] if isinstance(results, list | tuple) else results
        loss = first * first
    loss.backward()
    grads = [p.grad() for p in block.collect_params().values() if p.grad_req != "null"]
    return [(x.shape, x.asnumpy().tobytes()) for x in (first, *grads)]


@settings(max_examples=settings().max_examples // 10)
@given(st.randoms(use_true_random=True))
def test_each_call_has_the_bits_of_a_new_block(rng):
    resized_graphs.check_calls(rng)


@settings(max_examples=settings().max_examples // 3)
@given(st.randoms(use_true_random=True))
def test_each_call_has_the_bits_of_a_new_block_on_numpy(rng):
    resized_graphs.check_calls(rng, calls=4, backend="reference")


def small_bert():
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    return bert.BERTModel(bert.BERTConfig(vocab_size=50, num_hidden_layers=2, **sizes))


def pictures():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.MaxPool2D(), nn.Conv2D(4, 3, 2))
    net.add(nn.GlobalAvgPool2D(), nn.Dense(3))
    return net


MODELS = {
    "bert": (small_bert, lambda n: [nd.arange(3 * n).reshape((3, n)) % 50]),
    "lstm": (lambda: rnn.LSTM(6, bidirectional=True), lambda n: [normal(n, n // 4, 5)]),
    "pictures": (pictures, lambda n: [normal(2, 3, n, n + 2)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_further_sizes_need_no_trace_no_plan_and_no_kernel(name, plans, monkeypatch):
    make, inputs = MODELS[name]
    net = make()
    net.initialize()
    net(*inputs(20))
    net.hybridize()
    for size in (20, 38):
        step_bits(net, *inputs(size))
    twin, misses, planned = copy.deepcopy(net), len(net._traces.misses), len(plans)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_build_all", None)
        got = [step_bits(net, *inputs(size)) for size in (42, 46)]
    assert (len(net._traces.misses), len(plans)) == (misses, planned)
    for size, bits in zip((42, 46), got):
        twin.hybridize()
        assert step_bits(twin, *inputs(size)) == bits


def test_a_cache_that_grows_beside_its_mask_is_traced_twice(plans):
    def attend(F, query, keys, mask):
        keys = F.concat(keys, query, dim=1)
        scores = F.batch_dot(query, keys, transpose_b=True) + mask.reshape((1, 1, keys.shape[1]))
        return F.batch_dot(F.softmax(scores), keys), keys

    block, keys = block_of(attend), normal(2, 20, 4)
    for length in range(21, 60):
        arguments = normal(2, 1, 4) * length / 50, keys, normal(length)
        mixed, keys = block(*arguments)
        np.testing.assert_allclose(mixed.asnumpy(), attend(nd, *arguments)[0].asnumpy(), atol=1e-5)
    assert times_traced(block) == 2 and len(plans) == 2


def test_a_whole_step_serves_every_batch_size():
    def trained(wrap):
        net = nn.Dense(2, in_units=3, weight_initializer="ones")
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})

        @wrap
        def learn(x):
            with autograd.record():
                loss = nd.square(net(x) - 1)
            loss.backward()
            trainer.step(x.shape[0])

        for batch in (8, 8, 9, 10, 11, 12, 9):
            learn(normal(batch, 3))
        return learn, net.weight.data().asnumpy()

    (learn, weight), (_, expected) = trained(mx.hybridize), trained(lambda function: function)
    np.testing.assert_allclose(weight, expected, atol=1e-6)
    assert times_traced(learn) <= 3


def test_attention_in_tiles_keeps_its_length_and_its_scale_free():
    def attend(F, x, heat):
        return F.batch_dot(F.softmax(F.batch_dot(x, x, transpose_b=True) / heat), x)

    block = block_of(attend)
    for length in range(130, 136):
        arguments = normal(2, length, 8), length / 50
        assert values(block(*arguments)) == values(block_of(attend)(*arguments))
    assert len(block._traces.misses) == 3


def test_views_with_other_strides_share_a_plan(plans):
    block = block_of(lambda F, x: x * 2)
    for width in range(20, 30):
        data = np.arange(3 * width, dtype="float32").reshape(3, width)[:, 1:]
        assert values(block(nd.from_numpy(data))) == (data * 2).tolist()
    assert len(plans) == 2


def length_as_json(value):
    try:
        return len(json.dumps(value))
    except TypeError:
        return 0


@pytest.mark.usefixtures("on_reference")
class TestCodeThatReadsShapes:
    @pytest.mark.parametrize(
        "use",
        [
            lambda n: sum(range(n)),
            lambda n: len([0] * n),
            lambda n: [3, 1, 4, 1, 5, 9, 2, 6][n],
            lambda n: {4: 10, 6: 20}.get(n, 0),
            lambda n: int(n in {5, 7}),
            lambda n: math.sqrt(n),
            lambda n: np.prod((n, 2)).item(),
            lambda n: float(np.float32(0.1) * n),
            lambda n: len(f"{n * 17}"),
            lambda n: len(json.dumps([n * 17])),
            lambda n: n.bit_length(),
            lambda n: n << 1 | 1,
            lambda n: round(n / 4),
            lambda n: pickle.loads(pickle.dumps(n)),
            functools.lru_cache(lambda n: n + 1),
            lambda n: 2 if type(n) is int else 3,
            lambda n: type(n / 2)("1.5"),
            length_as_json,
        ],
    )
    def test_a_size_that_escapes_is_right_at_every_size(self, use):
        block = block_of(lambda F, x: x * use(x.shape[0]))
        for size in (3, 4, 5, 6, 7, 4, 2):
            assert values(block(nd.ones(size))) == values(nd.ones(size) * use(size))

    @pytest.mark.parametrize(
        "use",
        [
            lambda n: (n + 3) // 2 - n % 3,
            lambda n: divmod(100, n)[1],
            lambda n: 1 / n + n**-0.5,
            lambda n: math.ceil(n / 3),
            lambda n: max(n, 2) + abs(-n),
            lambda n: isinstance(n, int) + isinstance(n / 2, float) + copy.deepcopy(n),
        ],
    )
    def test_arithmetic_leaves_a_size_free(self, use):
        block = block_of(lambda F, x: x * use(x.shape[0]))
        for size in range(3, 12):
            assert values(block(nd.ones(size))) == values(nd.ones(size) * use(size))
        assert times_traced(block) == 2

    def test_naming_a_type_in_an_error_leaves_a_size_free(self):
        def scale(F, x):
            if not isinstance(x.shape[0], int):
                raise TypeError(f"got a {type(x.shape[0]).__name__}")
            return x * x.shape[0]

        block = block_of(scale)
        for size in range(3, 9):
            assert values(block(nd.ones(size))) == [size] * size
        assert times_traced(block) == 2

    def test_a_branch_is_traced_once_for_each_side(self):
        block = block_of(lambda F, x: x + 1 if x.shape[0] > 6 else x - 1)
        for size in (3, 4, 9, 6, 7, 5, 20):
            assert values(block(nd.zeros(size))) == [1 if size > 6 else -1] * size
        assert times_traced(block) == 3

    def test_one_axis_stays_free_while_another_escapes(self):
        block = block_of(lambda F, x: x * len(range(x.shape[1])) / x.shape[0])
        for shape in [(2, 3), *((rows, 4) for rows in (4, 8, 16, 32))]:
            assert values(block(nd.ones(shape))[0]) == [shape[1] / shape[0]] * shape[1]
        assert times_traced(block) == 2

    def test_sizes_that_are_returned_or_kept_are_plain_integers(self):
        seen = []
        block = block_of(lambda F, x: seen.append(x.size) or {"shape": x.shape, "sum": x.sum()})
        for rows in range(2, 7):
            shape = block(nd.ones((rows, 3)))["shape"]
            assert shape == (rows, 3) and type(shape[0]) is int
        assert json.dumps(seen) == "[6, 9, 12, 15, 18]" and times_traced(block) == 2

    def test_a_size_that_zeros_leaves_open_becomes_the_free_one(self):
        block = block_of(lambda F, x: F.concat(F.zeros((0, 2)), x, dim=1) / x.shape[0])
        for rows in (3, 5, 4, 8, 16):
            assert values(block(nd.ones((rows, 1)))) == values(nd.array([[0, 0, 1]] * rows) / rows)
        assert times_traced(block) == 2

    def test_mapping_over_a_free_axis_leaves_it_free(self):
        block = block_of(lambda F, x: autograd.vmap(lambda row: row - row.mean())(x))
        for rows in (3, 4, 5, 6):
            assert values(block(nd.array([[0, 2]] * rows))) == [[-1, 1]] * rows
        assert len(block._traces.misses) == 2

    def test_a_division_by_zero_is_raised_at_the_size_that_has_it(self):
        block = block_of(lambda F, x: (1 / (x.shape[0] - 5), x * 2)[1])
        for size in (3, 4, 6):
            block(nd.ones(size))
        with pytest.raises(ZeroDivisionError):
            block(nd.ones(5))

    def test_a_recorded_symbol_has_the_sizes_of_its_own_call(self):
        block = block_of(lambda F, x: x.reshape((x.shape[1], x.shape[0])) / x.shape[0])
        for rows in (3, 5, 8):
            with autograd.record():
                y = block(x := tracked(np.ones((rows, 2))))
        symbol = mx.sym.load_json(autograd.get_symbol(y).tojson())
        assert values(symbol.eval(var0=x)[0]) == [[1 / 8] * 8] * 2


class Scale(gluon.HybridBlock):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Weighted(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = gluon.Parameter("weight", shape=(0,), allow_deferred_init=True)

    def infer_shape(self, x):
        self.weight.shape, self.width = (x.shape[1],), x.shape[1]

    def forward(self, x):
        return x * self.weight.data()


@pytest.mark.usefixtures("on_reference")
class TestWhatOutlastsATrace:
    def test_a_block_that_is_made_and_kept_has_the_size_of_its_own_call(self):
        kept = {}

        def keep_a_scale(F, x):
            kept["scale"] = Scale(x.shape[0])
            return x + 1

        block = block_of(keep_a_scale)
        for size in (3, 4, 5, 6):
            block(nd.ones(size))
            assert json.dumps(kept["scale"].factor) == str(size)

    def test_a_layer_that_is_made_late_draws_its_weights_once(self):
        def weights(hybridizes):
            made = []

            def project_if_wide(F, x):
                if x.shape[1] > 5 and not made:
                    made.append(nn.Dense(x.shape[1]))
                    made[0].initialize()
                return made[0](x) if made else x + 1

            mx.random.seed(0)
            block = nn.HybridLambda(project_if_wide)
            block.hybridize(hybridizes)
            for width in (3, 4, 6):
                block(nd.ones((2, width)))
            return values(made[0].weight.data())

        assert weights(True) == weights(False)

    def test_infer_shape_sees_plain_sizes_and_later_ones_are_free(self):
        late = Weighted()
        late.initialize()
        block = block_of(lambda F, x: late(x) if x.shape[0] > 5 else x + 1)
        for shape in [(3, 2), (4, 3), *((rows, 4) for rows in range(6, 20))]:
            block(nd.ones(shape))
        assert type(late.width) is int and times_traced(block) <= 4


@pytest.mark.parametrize("reads_shape", [False, True])
def test_a_bad_shape_raises_as_it_does_on_a_first_call(reads_shape, on_reference):
    def function(F, x, y):
        return F.dot(x, y) * (x.shape[0] if reads_shape else 1)

    def error_of(block):
        with pytest.raises(MXNetError) as caught:
            block(nd.ones((6, 5)), nd.ones((7, 2)))
        return caught.type, str(caught.value).replace(block.name, "")

    block = block_of(function)
    for size in (3, 4, 9):
        block(nd.ones((size + 1, size)), nd.ones((size, 2)))
    assert error_of(block) == error_of(block_of(function))
    assert f"{__file__}:{function.__code__.co_firstlineno + 1}" in error_of(block)[1]
    block(nd.ones((6, 5)), nd.ones((5, 2)))
    assert len(block._traces.misses) == 2


def test_an_index_out_of_range_names_the_size_of_its_own_call():
    block = block_of(lambda F, x, index: x[index])
    for size in (9, 8, 7):
        block(nd.ones(size), nd.array([6]))
    with pytest.raises(IndexError, match="axis of size 6"):
        block(nd.ones(6), nd.array([6]))
    assert len(block._traces.misses) == 2


def test_backward_passes_of_several_sizes_may_wait():
    block, calls = block_of(lambda F, x: (x * x).mean()), []
    for size in (4, 8, 16, 32, 64):
        with autograd.record():
            calls.append((x := tracked(np.ones(size)), block(x)))
    for x, y in calls:
        y.backward()
        assert values(x.grad) == [2 / x.size] * x.size


def test_only_the_latest_sizes_keep_a_program(on_reference):
    block = block_of(lambda F, x: x + 1)
    for size in range(2, 200):
        block(nd.ones(size))
    assert block._traces._programs._load() < 60


@dataclasses.dataclass
class Options:
    heat: float


class Heated(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.heat, self.options, self.calls = 1.5, Options(1.5), 0

    def forward(self, x, heat=1.5):
        return nd.softmax(x / self.heat, temperature=heat) * (2 - self.options.heat)


class TestNumbersThatKeepChanging:
    HEATS = (0.7, 0.8, 0.9, 0.6, 1.0, 1.1, 1.2, -0.0, 1.3, 1.4, math.inf, 1.6, 2, 1.7, 1.8)

    @pytest.mark.parametrize("place", ["argument", "attribute", "field"])
    def test_a_temperature_stops_retracing(self, place):
        net, x = Heated(), normal(2, 5)
        net.hybridize()
        for heat in self.HEATS:
            arguments = [x, heat or 0.1] if place == "argument" else [x]
            if place != "argument":
                (net if place == "attribute" else net.options).heat = heat
            assert (
                net(*arguments).asnumpy().tobytes()
                == copy.deepcopy(net)(*arguments).asnumpy().tobytes()
            )
        assert type(net.heat) is type(net.options.heat) is float
        traced = times_traced(net)
        for heat in np.linspace(1.1, 1.9, 30).tolist():
            net.heat, net.options.heat = (
                heat if place == x else 1.5 for x in ("attribute", "field")
            )
            net(*([x, heat] if place == "argument" else [x]))
        assert times_traced(net) == traced < 8

    def test_another_object_in_the_place_of_a_watched_one_is_seen(self, on_reference):
        net = Heated()
        net.hybridize()
        for net.options.heat in (0.1, 0.2, 0.3, 0.4):
            net(nd.ones(1))
        net.options = Options(0.5)
        assert values(net(nd.ones(1))) == [1.5]

    def test_a_count_of_calls_stays_compiled(self, on_reference):
        def counted(F, x):
            block.calls += 1
            return x * min(block.calls / 16, 1)

        block = block_of(counted)
        block.calls = 0
        got = [block(nd.ones(1)).asscalar() for _ in range(30)]
        assert got == [min(n / 16, 1) for n in range(1, 31)]
        assert type(block.calls) is int and block.calls == 30 and times_traced(block) == 4

    def test_a_position_selects_with_no_new_trace(self, on_reference):
        block = block_of(lambda F, table, at: table[at : at + 2] + F.arange(at, at + 2))
        for at in range(1, 20):
            assert values(block(nd.arange(30), at)) == [2 * at, 2 * at + 2]
        assert times_traced(block) == 3

    def test_a_number_beside_integers_keeps_its_value(self, on_reference):
        block, x = block_of(lambda F, x, bound: x < bound), nd.array([0, 200], dtype="uint8")
        for bound in (1, 2, 3, 201, 300, -1, 2**40, 2**70):
            assert values(block(x, bound)) == values(x < bound)


def test_explain_shows_what_is_free_and_what_is_not():
    def function(F, x, heat):
        return x * len(range(x.shape[0])) / heat if x.shape[1] < 100 else x

    block = block_of(function)
    for size in (2, 3, 4):
        block(nd.ones((size, 10 * size, 5)), size / 10)
    with autograd.record():
        assert "not free" in str(mx.explain(block, nd.ones((4, 50, 5)), 0.7))
    line = function.__code__.co_firstlineno + 1
    lines = mx.explain(block, nd.ones((4, 50, 5)), 0.7).free
    assert lines[:2] == ["input 0 is float32[4, n0, 5]", "number 0 among the arguments is n1"]
    assert lines[2].startswith("the trace holds while n0 <= 99")
    assert lines[3].startswith("the plan holds while")
    assert lines[4] == f"axis 0 of input 0 is not free: {__file__}:{line} needs its value"


def test_sparse_gradients_need_no_plan_for_a_new_length(plans):
    net = nn.HybridSequential()
    net.add(nn.Embedding(50, 8, sparse_grad=True), nn.Dense(3, flatten=False, in_units=8))
    net.initialize()
    net.hybridize()
    lengths = [20, 21, 22, 27, 24, 1, 0, 23, 20]
    batches = [nd.array(np.random.RandomState(n).randint(0, 50, (3, n))) for n in lengths]
    got, planned = [], []
    for tokens in batches:
        plans.clear()
        got.append(step_bits(net, tokens))
        planned.append(bool(plans))
        np.testing.assert_array_equal(net[0].weight.grad().indices, np.unique(tokens.asnumpy()))
    assert not any(planned[2:5] + planned[7:])
    for tokens, bits in zip(batches, got):
        net.hybridize()  # It forgets all sizes.
        assert step_bits(net, tokens) == bits
