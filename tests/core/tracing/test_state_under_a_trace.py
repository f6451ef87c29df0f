"""Python state under a trace: a hybridized block does what its imperative twin does."""

import argparse
import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import os
import random
import threading
import types
import warnings
import weakref

import numpy as np
import pytest
from shorthands import block_of, times_traced, tracked, values

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.gluon import nn, rnn

pytestmark = pytest.mark.usefixtures("on_reference")


class Net(gluon.HybridBlock):
    """Computes `function(self, ...)`, and has the given attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args):
        return self.function(self, *args)


def hybridized(function, **attributes):
    net = Net(function, **attributes)
    net.hybridize()
    return net


def inside_another(net):
    outer = nn.HybridSequential()
    outer.add(net)
    outer.hybridize()
    return outer


def plain(value):
    """Return `value` with lists for arrays, and with the classes of all that holds them."""
    assert not isinstance(value, mx.sym.Symbol)
    if isinstance(value, nd.NDArray | np.ndarray):
        return type(value), np.asarray(value).tolist()
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(plain, value))
    if isinstance(value, dict):
        return type(value), [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, Fields | types.SimpleNamespace | Output):
        return type(value), plain(vars(value))
    return (Slots, plain(value.gain)) if isinstance(value, Slots) else value


@pytest.fixture(autouse=True)
def no_fallback():
    """A test that expects a block to run imperatively has to say so."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


class Fields:
    def __init__(self, **fields):
        vars(self).update(fields)


class Slots:
    __slots__ = ("gain",)

    def __init__(self, gain):
        self.gain = gain


class Indirect:
    """It keeps its gain out of sight, as libraries for settings do."""

    def __init__(self, gain):
        self._values = {"gain": gain}

    def __getattr__(self, name):
        return self._values[name] if name in self._values else object.__getattribute__(self, name)

    def __call__(self):
        return self.gain


class Proxy:
    def __init__(self, gain):
        self.target = Fields(gain=gain)

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "target"), name)


class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


@dataclasses.dataclass
class Output:
    logits: object
    extra: object = None


class Mode(enum.Enum):
    SLOW, FAST = 2, 5


def setting(name, value):
    return lambda holder: setattr(holder, name, value)


def in_state(change):
    return lambda net: change(net.state)


def local_with_gain():
    local = threading.local()
    local.gain = 2
    return local


# Each has the state, how the code gets a 2 from it, and a change after which it gets a 5.
READS = {
    "number": (lambda: 2, lambda s: s, setting("state", 5)),
    "flag": (lambda: False, lambda s: 5 if s else 2, setting("state", True)),
    "1 and 1.0": (lambda: 1, lambda s: 2 if type(s) is int else 5, setting("state", 1.0)),
    "enum": (lambda: Mode.SLOW, lambda s: s.value, setting("state", Mode.FAST)),
    "behind setattr's back": (lambda: 2, lambda s: s, lambda net: vars(net).update(state=5)),
    "appended": (lambda: [2], sum, in_state(lambda s: s.append(3))),
    "first item": (lambda: [], lambda s: sum(s) + 2, in_state(lambda s: s.append(3))),
    "reordered": (lambda: [2, 5], lambda s: s[0], in_state(list.reverse)),
    "nested": (
        lambda: {"a": ([2],)},
        lambda s: s["a"][0][0],
        in_state(lambda s: s["a"][0].insert(0, 5)),
    ),
    "dict": (lambda: {"a": 2}, lambda s: s["a"], in_state(lambda s: s.update(a=5))),
    "dict's order": (
        lambda: collections.OrderedDict(a=2, b=5),
        lambda s: next(iter(s.values())),
        in_state(lambda s: s.move_to_end("a")),
    ),
    "set": (lambda: {2}, max, in_state(lambda s: s.add(5))),
    "deque": (lambda: collections.deque([2], 1), max, in_state(lambda s: s.append(5))),
    "object": (lambda: Fields(gain=2), lambda s: s.gain, in_state(setting("gain", 5))),
    "new object": (lambda: Fields(gain=2), lambda s: s.gain, setting("state", Fields(gain=5))),
    "new field": (Fields, lambda s: getattr(s, "ga" + "in", 2), in_state(setting("gain", 5))),
    "deleted": (
        lambda: Fields(gain=2),
        lambda s: getattr(s, "gain", 5),
        in_state(lambda s: delattr(s, "gain")),
    ),
    "vars": (lambda: Fields(a=2), lambda s: sum(vars(s).values()), in_state(setting("b", 3))),
    "copied": (lambda: Fields(gain=2), lambda s: copy.copy(s).gain, in_state(setting("gain", 5))),
    "deep copy": (
        lambda: Fields(inner=Fields(gain=2)),
        lambda s: copy.deepcopy(s).inner.gain,
        in_state(lambda s: setattr(s.inner, "gain", 5)),
    ),
    "slots": (lambda: Slots(2), lambda s: s.gain, in_state(setting("gain", 5))),
    "__getattr__": (
        lambda: Indirect(2),
        lambda s: s(),
        in_state(lambda s: s._values.update(gain=5)),
    ),
    "proxy": (lambda: Proxy(2), lambda s: s.gain, in_state(lambda s: setattr(s.target, "gain", 5))),
    "weak keys": (
        lambda: weakref.WeakKeyDictionary({Fields: 2}),
        lambda s: s[Fields],
        in_state(lambda s: s.update({Fields: 5})),
    ),
    "context variable": (
        lambda: contextvars.ContextVar("gain", default=2),
        lambda s: s.get(),
        in_state(lambda s: s.set(5)),
    ),
    "event": (threading.Event, lambda s: 5 if s.is_set() else 2, in_state(threading.Event.set)),
    "attribute dict": (
        lambda: AttributeDict(gain=2),
        lambda s: s.gain,
        in_state(setting("gain", 5)),
    ),
    "argparse": (
        lambda: argparse.Namespace(gain=2),
        lambda s: s.gain,
        in_state(setting("gain", 5)),
    ),
    "namespace": (
        lambda: types.SimpleNamespace(gain=2),
        lambda s: s.gain,
        in_state(setting("gain", 5)),
    ),
    "thread-local": (local_with_gain, lambda s: s.gain, in_state(setting("gain", 5))),
    "class": (
        lambda: type("Settings", (), {"gain": 2}),
        lambda s: s.gain,
        in_state(setting("gain", 5)),
    ),
    "new in a class": (
        lambda: type("Settings", (), {}),
        lambda s: getattr(s, "gain", 2),
        in_state(setting("gain", 5)),
    ),
    "new in a module": (
        lambda: types.ModuleType("settings"),
        lambda s: 5 if hasattr(s, "gain") else 2,
        in_state(setting("gain", 5)),
    ),
    "metaclass": (
        lambda: type("Meta", (type,), {"gain": 2})("Settings", (), {}),
        lambda s: s.gain,
        in_state(lambda s: setting("gain", 5)(type(s))),
    ),
    "inherited": (
        lambda: type("Child", (type("Base", (), {"gain": 2}),), {})(),
        lambda s: s.gain,
        in_state(lambda s: setting("gain", 5)(type(s))),
    ),
    "NumPy": (lambda: np.array([2.0]), nd.array, in_state(lambda s: s.fill(5))),
    "NumPy scalar": (lambda: np.float32(2), lambda s: s, setting("state", np.float32(5))),
    "array's shape": (lambda: nd.ones(2), len, lambda net: setattr(net, "state", nd.ones(5))),
    "function": (lambda: lambda: 2, lambda s: s(), setting("state", lambda: 5)),
    "default": (
        lambda: lambda g=[2]: g[0],
        lambda s: s(),
        in_state(lambda s: s.__defaults__[0].insert(0, 5)),
    ),
    "partial": (
        lambda: functools.partial(sum, [2]),
        lambda s: s(),
        in_state(lambda s: s.args[0].append(3)),
    ),
    "method": (
        lambda: Indirect(2).__call__,
        lambda s: s(),
        in_state(lambda s: s.__self__._values.update(gain=5)),
    ),
    "identity": (
        lambda: [Fields(), Fields()],
        lambda s: 5 if s[0] is s[1] else 2,
        in_state(lambda s: s.insert(0, s[0]) or s.pop()),
    ),
    "scheduler": (
        lambda: mx.lr_scheduler.FactorScheduler(10, base_lr=2),
        lambda s: s(1),
        in_state(setting("base_lr", 5)),
    ),
    "parameter": (
        lambda: gluon.Parameter("w", lr_mult=2),
        lambda s: s.lr_mult,
        in_state(setting("lr_mult", 5)),
    ),
    "grad_req": (
        lambda: gluon.Parameter("w"),
        lambda s: 2 if s.grad_req == "write" else 5,
        in_state(setting("grad_req", "null")),
    ),
}


@pytest.mark.parametrize("name", READS)
def test_a_change_of_what_was_read_traces_again(name):
    make, read, change = READS[name]
    net = Net(lambda self, x: x * read(self.state), state=make())
    outer = inside_another(net)
    assert [outer(nd.ones(1)).asscalar() for _ in range(3)] == [2, 2, 2]
    change(net)
    assert [outer(nd.ones(1)).asscalar() for _ in range(3)] == [5, 5, 5]
    assert times_traced(outer) == 2


GAIN, TABLE, SEEN, COUNT = 2, {"gain": 2}, [], 0
settings = types.ModuleType("settings")


def helper(x):
    return x * GAIN


def test_globals_modules_and_closures(monkeypatch):
    offset, settings.gain = 0, 1
    block = block_of(lambda F, x: helper(x) * TABLE["gain"] * settings.gain + offset)
    got = [block(nd.ones(1)).asscalar()]
    monkeypatch.setitem(globals(), "GAIN", 3)
    got.append(block(nd.ones(1)).asscalar())
    monkeypatch.setitem(TABLE, "gain", 5)
    got.append(block(nd.ones(1)).asscalar())
    settings.gain = 2
    got.append(block(nd.ones(1)).asscalar())
    offset = 1
    got.append(block(nd.ones(1)).asscalar())
    monkeypatch.setitem(globals(), "helper", lambda x: x)
    assert [*got, block(nd.ones(1)).asscalar()] == [4, 6, 15, 30, 31, 11]


def test_a_base_class_a_property_and_replaced_methods(monkeypatch):
    class Base(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return x * GAIN

    class Derived(Base):
        shift = property(lambda self: self.raw + 1)

        def hybrid_forward(self, F, x):
            return super().hybrid_forward(F, x) + self.shift

    net, layer = Derived(), nn.Activation("relu")
    net.raw, outer = 0, inside_another(net)
    outer.add(layer)
    got = [outer(nd.ones(1)).asscalar()]
    monkeypatch.setitem(globals(), "GAIN", 3)
    got.append(outer(nd.ones(1)).asscalar())
    net.raw = 10
    got.append(outer(nd.ones(1)).asscalar())
    Base.hybrid_forward = lambda self, F, x: x
    got.append(outer(nd.ones(1)).asscalar())
    layer.hybrid_forward = lambda F, x: -x
    got.append(outer(nd.ones(1)).asscalar())
    del outer._children["1"]
    assert [*got, outer(nd.ones(1)).asscalar()] == [3, 4, 14, 12, -12, 12]
    assert "__getattribute__" not in vars(Derived) and "__setattr__" not in vars(nn.Activation)


def test_what_was_not_read_or_is_equal_or_came_before_needs_no_trace():
    net = hybridized(lambda self, x: x * self.config.sizes[0] * self.mask)
    for step in range(40):
        net.step, net.mask = step, nd.array([step])
        net.config = Fields(sizes=[2 + step % 2], step=step)
        assert net(nd.ones(1)).asscalar() == (2 + step % 2) * step
    assert times_traced(net) == 2
    assert "config.sizes had changed" in mx.explain(net, nd.ones(1)).retraces[0]


@pytest.mark.parametrize(
    "wrap, read",
    [
        (weakref.ref, lambda s: s().gain),
        (weakref.proxy, lambda s: s.gain),
        (lambda x: types.MappingProxyType(vars(x)), lambda s: s["gain"]),
        (lambda x: vars(x).values(), sum),
    ],
)
def test_state_behind_a_reference(wrap, read):
    config = Fields(gain=2)
    net = hybridized(lambda self, x: x * read(self.state), state=wrap(config))
    assert [net(nd.ones(1)).asscalar() for config.gain in (2, 5)] == [2, 5]


def test_a_shallow_copy_has_its_own_attributes():
    net = hybridized(lambda self, x: x * self.gain, gain=2)
    net(nd.ones(1))
    other = copy.copy(net)
    other.gain = 5
    assert [block(nd.ones(1)).asscalar() for block in (other, net)] == [5, 2]


def test_of_a_table_that_is_only_measured_only_the_size_counts():
    data = np.zeros((1 << 22, 2))
    net = hybridized(lambda self, x: x * data.shape[1] * len(self.words), words=["a", "b"])
    got = [net(nd.ones(1)).asscalar()]
    data[0], net.words[0] = 1, "c"
    got.append(net(nd.ones(1)).asscalar())
    net.words.append("d")
    assert [*got, net(nd.ones(1)).asscalar()] == [4, 4, 6] and times_traced(net) == 2


def test_a_table_that_is_too_large_to_compare_runs_imperatively():
    data = np.zeros((1 << 22, 2))
    block = block_of(lambda F, x: x * data[0, 0])
    with pytest.warns(UserWarning, match="data holds too much"):
        for data[0, 0] in (1, 2, 3):
            assert block(nd.ones(1)).asscalar() == data[0, 0]


def test_arrays_that_were_one_may_part():
    net = hybridized(lambda self, x: self.a * 10 + self.b + self.weight.data())
    net.weight = gluon.Parameter("weight", shape=1, init="ones")
    net.initialize()
    net.a = net.b = net.weight.data()
    got = [net(None).asscalar()]
    net.a = net.b = nd.array([2])
    got.append(net(None).asscalar())
    net.b = nd.array([3])
    assert [*got, net(None).asscalar()] == [12, 23, 24]


def test_state_that_changes_in_each_call_runs_imperatively_until_it_rests():
    net = hybridized(lambda self, x: x * float(self.gain))  # So the number cannot be free.
    with pytest.warns(UserWarning, match=r"imperatively.*gain changes from call to call"):
        for net.gain in range(100):
            assert net(nd.ones(1)).asscalar() == net.gain
    traced = times_traced(net)
    assert traced <= 12
    assert {net(nd.ones(1)).asscalar() for _ in range(100)} == {99}
    assert times_traced(net) == traced + 1 and net._traces._backoff.hits > 16


def test_a_number_that_changes_now_and_then_stays_compiled():
    net = hybridized(lambda self, x: x * float(self.gain))
    for net.gain in range(12):
        assert {net(nd.ones(1)).asscalar() for _ in range(20)} == {net.gain}
    assert times_traced(net) == 12 and net._traces._programs._load() <= 11


def recurrent(self, x):
    self.state = x if self.state is None else (self.state + x) / 2
    return self.state * 2


def pair(self, x):
    h, c = self.state or (x, x)
    self.state = [h + c, c * x]
    return h


def fresh_list(self, x):
    self.state = []
    self.state.append(x * 2)
    self.state += [x * 3, "text"]
    return self.state


def appending(self, x):
    self.state.append({"sum": x.sum()})
    return x


def in_dict(self, x):
    self.state["total"] = self.state.get("total", 0) + x
    self.state.pop("gone", None)
    return x


def in_object(self, x):
    self.state.gain = self.state.gain * x
    return x


def lazily(self, x):
    if not hasattr(self, "table"):
        self.table, self.state = x * 0 + 3, True
    return x * self.table


def closure_cached(self, x):
    if not hasattr(self, "scaled"):
        first = x * 1
        self.scaled = lambda y: y * first
    return self.scaled(x)


def toggling(self, x):
    self.state = not self.state
    return x * self.state


def through_vars(self, x):
    vars(self)["state"] = x * 2
    return x


def through_vars_and_back(self, x):
    vars(self).setdefault("added", []).append(x * 2)
    self.state = self.added.pop()
    return x


def new_block(self, x):
    seen = []
    nn.HybridLambda(lambda F, x: seen.append(x * 2))(x)
    return seen


# Each has the code, the first state, and the number of traces that it needs.
WRITES = {
    "recurrent": (recurrent, lambda: None, 2),
    "pair": (pair, lambda: None, 2),
    "fresh list": (fresh_list, lambda: None, 1),
    "appending": (appending, list, 1),
    "bounded": (appending, lambda: collections.deque(maxlen=2), 1),
    "dict": (in_dict, lambda: {"gone": 1}, 2),
    "object": (in_object, lambda: Fields(gain=1), 2),
    "slots": (in_object, lambda: Slots(1), 2),
    "namespace": (in_object, lambda: types.SimpleNamespace(gain=1), 2),
    "lazily": (lazily, lambda: False, 2),
    "closure": (closure_cached, lambda: None, 2),
    "toggling": (toggling, lambda: False, 2),
    "vars": (through_vars, lambda: None, 2),
    "vars and back": (through_vars_and_back, lambda: None, 2),
    "new block": (new_block, lambda: None, 1),
}


@pytest.mark.parametrize("arrays", [nd, mx.np])
@pytest.mark.parametrize("name", WRITES)
def test_what_the_code_writes_is_written_in_each_call(name, arrays):
    function, make, traces = WRITES[name]
    twin, net = Net(function, state=make()), Net(function, state=make())
    outer = inside_another(net)
    for step in range(1, 21):
        x = arrays.array([1, -1]) * (1 + 1 / step)
        assert plain([outer(x), net.state]) == plain([twin(x), twin.state])
    assert times_traced(outer) == traces


def test_a_constant_that_is_kept_in_an_attribute():
    def caching(self, x):
        if self.table is None:
            self.table = [nd.array([1, 5]), nd.arange(2)]
        return x * self.table[0] + self.table[1]

    net = hybridized(caching, table=None)
    assert [values(net(nd.ones(2))) for _ in range(3)] == [[1, 6]] * 3
    assert list(map(values, net.table)) == [[1, 5], [0, 1]]


def test_a_memoized_function_keeps_arrays():
    @functools.lru_cache
    def projection(size):
        return nd.random.uniform(shape=size)

    block = block_of(lambda F, x: x * projection(len(x)))
    for size in (2, 2, 3, 3, 2):
        assert values(block(nd.ones(size))) == values(projection(size))
    assert mx.explain(block, nd.ones(3)).forward


def test_an_assignment_of_the_same_value_is_repeated():
    net = hybridized(lambda self, x: setattr(self, "ran", True) or x, ran=True)
    net(nd.ones(1))
    net.ran = False
    net(nd.ones(1))
    assert net.ran and times_traced(net) == 1


def test_writes_to_globals_closures_and_classes(monkeypatch):
    monkeypatch.setitem(globals(), "SEEN", [])
    monkeypatch.setitem(globals(), "COUNT", 0)
    last = None

    class Counting(gluon.HybridBlock):
        calls = 0

        def forward(self, x):
            global COUNT
            nonlocal last
            COUNT, last = COUNT + 1, x * 2
            type(self).calls += 1
            Counting.newest = x * 3
            SEEN.append(x * 4)
            return x

    net = inside_another(Counting())
    for step in (1, 2, 3):
        net(nd.array([step]))
    assert (COUNT, Counting.calls, values(last), values(Counting.newest)) == (3, 3, [6], [9])
    assert list(map(values, SEEN)) == [[4], [8], [12]]


def test_gradients_flow_through_what_is_kept():
    def penalized(self, x):
        self.penalty = (x * x).sum()
        self.state = self.state * x
        return x * 10

    net, x = hybridized(penalized, state=nd.ones(1)), tracked([3])
    with autograd.record():
        net(x)
        total = net(x) + net.penalty + net.state
    total.backward()
    assert values(x.grad) == [10 + 6 + 6] and times_traced(net) == 1


def test_detached_state_keeps_no_earlier_call_alive():
    def step(self, x):
        self.state = (self.state + x).detach()
        return self.state * x

    net, x = hybridized(step, state=nd.zeros(1)), tracked([1])
    first = weakref.ref(net.state)
    with autograd.record():
        net(x), net(x)
    gc.collect()
    assert first() is None and net.state._source is None


def test_a_layer_that_forward_makes_is_made_once():
    def building(self, x):
        if self.layer is None:
            self.layer = nn.Dense(2, in_units=2)
            self.layer.initialize()
        return self.layer(x)

    results = []
    for net in (Net(building, layer=None), hybridized(building, layer=None)):
        mx.random.seed(1)
        results.append([values(net(nd.ones((1, 2)))) for _ in range(3)])
        assert len(net.collect_params()) == 2
    assert results[0] == results[1]


def test_looking_at_a_block_changes_no_state(tmp_path):
    net = hybridized(appending, state=[])
    net(nd.ones(2))
    mx.explain(net, nd.ones(2))
    net.infer_shape(nd.ones(2))
    net.export(tmp_path / "net")
    assert plain(net.state) == plain([{"sum": nd.array([2])}])


def test_what_was_written_before_an_error_stays_written():
    def checking(self, x):
        self.state.append(x.sum())
        self.total += x.sum()
        return x + nd.ones(2)

    net = hybridized(checking, state=[], total=nd.zeros(1))
    with pytest.raises(MXNetError, match="shape"):
        net(nd.ones(3))
    assert values(net(nd.ones(2))) == [2, 2] and net._traces.misses[-1].traced
    assert list(map(values, net.state)) == [[3], [2]] and values(net.total) == [5]


def test_what_infer_shape_sets_stays_set():
    class Sized(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.w = self.params.get("w", shape=(0,), init="ones", allow_deferred_init=True)

        def infer_shape(self, x):
            self.w.shape, self.width = x.shape, len(x)

        def forward(self, x):
            return x * self.w.data() * self.width

    net = Sized()
    net.initialize()
    net.hybridize()
    mx.explain(net, nd.ones(2))
    assert values(net(nd.ones(2))) == [2, 2]


@pytest.mark.parametrize("kind", [rnn.ZoneoutCell, gluon.contrib.rnn.VariationalDropoutCell])
def test_a_cell_that_is_stepped_by_a_parent_remembers(kind):
    outputs = []
    for hybridize in (False, True):
        mx.random.seed(0)
        net = Net(lambda self, x, h: self.cell(x, h), cell=kind(rnn.RNNCell(8, input_size=8), 0.5))
        net.initialize()
        net.hybridize(hybridize)
        states = [nd.zeros((1, 8))]
        with autograd.train_mode():
            for _ in range(12):
                output, states = net(nd.ones((1, 8)), states)
                outputs.append(output.asnumpy())
    np.testing.assert_allclose(outputs[:12], outputs[12:], atol=1e-6)
    assert times_traced(net) == 2


# Arguments and results


@pytest.mark.parametrize("kind", [Fields, types.SimpleNamespace, AttributeDict, Output])
def test_the_arrays_in_an_argument_are_inputs(kind):
    block, seen = block_of(lambda F, batch: batch.logits * batch.extra[0]), []
    for step in range(1, 30):
        x = tracked([step] * (1 + step % 12))
        seen.append(weakref.ref(x))
        with autograd.record():
            y = block(kind(logits=x, extra=[x + 1]))
        y.backward()
        assert values(y)[0] == step * (step + 1) and values(x.grad)[0] == 2 * step + 1
    gc.collect()
    assert times_traced(block) == 12 and sum(ref() is not None for ref in seen) == 1


def test_the_arrays_in_a_copy_of_an_argument_are_inputs():
    block = block_of(lambda F, batch: copy.copy(batch).logits * 2)
    assert [block(Output(nd.array([x]))).asscalar() for x in (1, 2, 3)] == [2, 4, 6]
    assert times_traced(block) == 1


def test_an_argument_on_another_context():
    net = Net(lambda self, batch: self.dense(batch.x), dense=nn.Dense(1, in_units=1))
    net.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    net.hybridize()
    for ctx in (mx.cpu(1), mx.cpu(0)):
        assert net(Fields(x=nd.ones((1, 1), ctx))).context == ctx


@pytest.mark.parametrize("make", [dict, collections.OrderedDict, AttributeDict])
def test_writes_to_arguments_reach_the_caller(make):
    def decode(F, x, cache, log, out):
        cache["sum"] = cache["sum"] + x if "sum" in cache else x
        log[0], out.logits = log[0] * 2, x * 3
        return cache

    block, cache, log, out = block_of(decode), make(), [nd.ones(1)], Output(None)
    for _ in range(4):
        assert block(nd.ones(1), cache, log, out) is cache
    assert [values(x) for x in (cache["sum"], log[0], out.logits)] == [[4], [16], [3]]
    assert times_traced(block) == 2


def test_one_list_as_an_argument_and_as_an_attribute():
    def grow(self, items):
        self.state.append(nd.ones(1))
        return nd.concat(*items, dim=0)

    net = hybridized(grow, state=[nd.ones(1)])
    assert [len(net(net.state)) for _ in range(3)] == [2, 3, 4]


def test_results_are_built_anew_in_each_call():
    def results(F, x):
        shared, queue = [x * 2], collections.deque([x], maxlen=3)
        output = Output(shared, Fields(again=shared, table=np.ones(2), F=F))
        return output, Slots(x * 3), AttributeDict(y=x), collections.defaultdict(list, a=x), queue

    block = block_of(results)
    for x in (nd.ones(1), nd.zeros(1)):
        got = block(x)
        assert plain(got) == plain(results(nd, x))
        assert got[0].logits is got[0].extra.again and got[2].y is got[2]["y"]
        assert got[3]["new"] == [] and got[4].maxlen == 3
        got[0].extra.table[:] = 7


def test_a_recomputed_block_may_return_a_dataclass():
    block, x = nn.Recompute(block_of(lambda F, x: Output(x * x))), tracked([3])
    with autograd.record():
        block(x).logits.backward()
    assert values(x.grad) == [6]


def test_export_takes_the_arrays_in_an_object_as_inputs(tmp_path):
    block = block_of(lambda F, x, batch: Output(x * batch.logits + batch.extra))
    block(nd.ones(1), Output(nd.ones(1), 5))
    block.export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data0", "data1"])
    assert values(loaded(nd.array([2, 3]), nd.array([4, 5]))) == [13, 20]


@pytest.mark.filterwarnings("ignore:.*runs imperatively")
@pytest.mark.parametrize(
    "function, words",
    [(recurrent, "keeps an array"), (lambda self, x: x * random.random(), "random generator")],
)
def test_export_refuses_what_a_file_would_freeze(function, words, tmp_path):
    net = hybridized(function, state=None)
    net(nd.ones(1))
    with pytest.raises(MXNetError, match=words):
        net.export(tmp_path / "net")


# What runs imperatively


def counted_in_a_loop(self, x):
    def body(row, state):
        self.state += 1
        return row, state

    return nd.contrib.foreach(body, nd.ones(3), x)[1] * self.state


def logged_in_a_branch(self, x):
    nd.contrib.cond(x > 0, lambda: self.state.append(1) or x, lambda: self.state.append(2) or x)
    return x * sum(self.state)


def counted_in_numpy(self, x):
    self.state += 1
    return x * float(self.state[0])


def seeding(self, x):
    before = nd.random.uniform(shape=1)
    mx.random.seed(3)
    return before + nd.random.uniform(shape=1)


def reading_if_it_can(self, x):
    self.state += 1
    try:
        return x * self.state.asscalar()
    except MXNetError:
        return x


def hooking(self, x):
    handle = self.state.register_forward_hook(lambda block, inputs, y: y.__imul__(2))
    y = self.state(x)
    handle.detach()
    return y


IMPERATIVE = {
    "random": (lambda self, x: x * random.random(), lambda: None),
    "NumPy": (lambda self, x: x * np.random.rand(), lambda: None),
    "gauss": (lambda self, x: x * self.state.gauss(0, 1), lambda: random.Random(1)),
    "Generator": (lambda self, x: x * self.state.random(), lambda: np.random.default_rng(1)),
    "RandomState": (lambda self, x: x * self.state(), lambda: np.random.RandomState(1).rand),
    "iterator": (lambda self, x: x * next(self.state), itertools.count),
    "generator": (lambda self, x: x * next(self.state), lambda: (n * n for n in range(99))),
    "loop": (counted_in_a_loop, lambda: 0),
    "branch": (logged_in_a_branch, list),
    "NumPy array": (counted_in_numpy, lambda: np.zeros(1)),
    "caught error": (reading_if_it_can, lambda: nd.ones(1)),
    "seed": (seeding, lambda: None),
    "hook": (hooking, lambda: nn.Activation("relu")),
}


@pytest.mark.parametrize("name", IMPERATIVE)
def test_what_a_replay_would_skip_runs_imperatively(name):
    function, make = IMPERATIVE[name]

    def results(net):
        for seed in (random.seed, np.random.seed, mx.random.seed):
            seed(0)
        return [net(nd.ones(1)).asscalar() for _ in range(12)]

    with pytest.warns(UserWarning, match="runs imperatively"):
        assert results(hybridized(function, state=make())) == results(Net(function, state=make()))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("in_argument", [False, True])
def test_a_sparse_array_in_an_object_stays_sparse(stype, in_argument):
    net = hybridized(lambda self, batch: (batch or self.state).logits * 2, state=Output(None))
    with pytest.warns(UserWarning, match=f"{stype} array"):
        for each in ("default", stype, stype, "default"):
            net.state.logits = nd.array([[1, 0]]).tostype(each)
            result = net(net.state if in_argument else None)
            assert (result.stype, values(result)) == (each, [[2, 0]])


def recording_inside(self, x):
    with autograd.record():
        return x * x


def test_a_block_that_records_by_itself():
    net = hybridized(recording_inside)
    for x in (tracked([3]), tracked([4])):
        net(x).backward()
        assert values(x.grad) == values(2 * x)


def test_a_block_that_switches_the_mode_for_its_caller():
    net = hybridized(lambda self, x: x * autograd.set_training(False))
    with pytest.warns(UserWarning, match="training switched"):
        for _ in range(3):
            with autograd.train_mode():
                assert values(net(nd.ones(1))) == [1] and not autograd.is_training()


def test_an_array_that_forward_attaches_a_gradient_to():
    def lazy_weight(self, x):
        if self.weight is None:
            self.weight = nd.array([2])
            self.weight.attach_grad()
        return x * self.weight

    net = hybridized(lazy_weight, weight=None)
    for x in (3, 5):
        with autograd.record():
            net(nd.array([x])).backward()
        assert values(net.weight.grad) == [x]


def test_a_gradient_that_forward_reads_may_be_replaced():
    weight = gluon.Parameter("weight", shape=1)
    weight.initialize()
    net = hybridized(lambda self, x: x + weight.grad())
    for value, weight.grad_req in enumerate(("write", "write", "add")):
        weight.grad()[:] = value
        assert values(net(nd.zeros(1))) == [value]


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: np.random.default_rng(),
        lambda seed: np.random.RandomState(None),
        lambda seed: np.random.default_rng(seed=seed),
        lambda seed: np.random.Generator(np.random.PCG64()),
    ],
)
def test_a_generator_without_a_seed(make):
    block = block_of(lambda F, x: x * make(None).random())
    with pytest.warns(UserWarning, match="runs imperatively"):
        assert len({block(nd.ones(1)).asscalar() for _ in range(4)}) > 1


def test_draws_in_training_leave_prediction_compiled():
    block = block_of(lambda F, x: x * (random.random() if autograd.is_training() else 1))
    with autograd.train_mode(), pytest.warns(UserWarning, match="random generator"):
        assert len({block(nd.ones(1)).asscalar() for _ in range(10)}) == 10
    for _ in range(40):
        block(nd.ones(1))
    assert mx.explain(block, nd.ones(1)).forward and block._traces._backoff.hits > 16


def test_an_initializer_may_draw():
    class FromNumpy(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = np.random.rand(*array.shape)

    net = inside_another(nn.Dense(1))
    net.initialize(FromNumpy())
    got = [net(nd.ones((1, 1))).asscalar() for _ in range(3)]
    assert got == [np.float32(np.random.RandomState(0).rand())] * 3 and times_traced(net) == 1


def test_a_draw_by_another_thread_does_not_count():
    """The other thread draws while the code waits, in each trace."""
    asked, done = threading.Semaphore(0), threading.Semaphore(0)

    def draw():
        for _ in range(2):
            asked.acquire()
            np.random.rand()
            done.release()

    def waiting(F, x):
        asked.release()
        done.acquire()
        return x * 2

    thread, block = threading.Thread(target=draw, daemon=True), block_of(waiting)
    thread.start()
    assert [block(nd.ones(1)).asscalar() for _ in range(3)] == [2, 2, 2]
    assert times_traced(block) == 1
    asked.release()
    thread.join()


def test_the_hooks_of_an_inner_block_run_in_each_call_until_they_are_detached():
    seen, net = [], inside_another(nn.HybridLambda(lambda F, x: x + 1))
    net(nd.ones(1))
    before = net[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].asscalar()))
    net[0].register_forward_hook(lambda _, inputs, y: seen.append(y.asscalar()))
    with pytest.warns(UserWarning, match="has a hook"):
        for x in (1, 5):
            net(nd.array([x]))
    before.detach()
    net[0]._forward_hooks.clear()
    assert net(nd.ones(1)).asscalar() == 2 and seen == [1, 2, 5, 6]
    assert times_traced(net) == 3 and mx.explain(net, nd.ones(1)).forward


def test_numpy_semantics_are_part_of_the_state():
    block = block_of(lambda F, x: x * (2 if mx.npx.is_np_shape() else 1))
    with mx.np_shape():
        assert block(nd.ones(1)).asscalar() == 2
    assert block(nd.ones(1)).asscalar() == 1


@pytest.mark.parametrize("name", ["resnet18_v2", "mobilenetv2_0.25", "squeezenet1.1"])
def test_the_zoo_is_traced_once(name):
    net = gluon.model_zoo.vision.get_model(name, classes=2)
    net.initialize()
    net.hybridize()
    for _ in range(2):
        net._traces.prepare(name, net._traced, (nd.ones((1, 3, 224, 224)),), {})
    assert times_traced(net) == 1


def test_classes_that_claim_a_standard_module_are_watched_too():
    names = {"HybridBlock": gluon.HybridBlock, "dataclasses": dataclasses}
    source = """
class Options:
    scale = 2
class Scaled(HybridBlock):
    shift, options = 0, Options()
    made = dataclasses.make_dataclass("Made", [], namespace={"power": 1})()
    def forward(self, x):
        return (x * self.options.scale + self.shift) ** self.made.power
"""
    exec(source, names)  # Without a `__name__`, so the classes' module is "builtins".
    net = names["Scaled"]()
    net.hybridize()
    assert values(net(nd.ones(1))) == [2]
    net.options.scale = 3
    assert values(net(nd.ones(1))) == [3]
    net.shift = 1
    assert values(net(nd.ones(1))) == [4]
    type(net.made).power = 2
    assert values(net(nd.ones(1))) == [16]


@pytest.mark.parametrize(
    "read",
    [lambda: os.environ["GAIN"], lambda: os.getenv("GAIN"), lambda get=os.getenv: get("GAIN")],
)
def test_a_change_of_the_environment_is_seen(read, monkeypatch):
    scaled = mx.hybridize(lambda x: x * int(read()))
    for gain in (2, 2, 5):
        monkeypatch.setenv("GAIN", str(gain))
        assert values(scaled(nd.ones(1))) == [gain]
    assert times_traced(scaled) == 2


def test_a_dict_may_stand_in_for_the_environment(monkeypatch):
    scaled = mx.hybridize(lambda x: x * int(os.getenv("GAIN")))
    monkeypatch.setenv("GAIN", "2")
    assert values(scaled(nd.ones(1))) == [2]
    for gain in (3, 4):
        monkeypatch.setattr(os, "environ", {**os.environ, "GAIN": str(gain)})
        assert values(scaled(nd.ones(1))) == [gain]


def test_symbols_pass_for_arrays_but_in_code_that_takes_f():
    def kind(x):
        return x * (isinstance(x, nd.NDArray) + 2 * isinstance(x, mx.np.ndarray))

    class Plain(gluon.HybridBlock):
        def forward(self, x):
            return kind(x)

    inside = nn.HybridSequential()
    inside.add(Plain())
    inside.hybridize()
    assert values(inside(nd.ones(1))) == values(mx.hybridize(kind)(nd.ones(1))) == [1]
    assert values(mx.hybridize(kind)(mx.np.ones(1))) == values(kind(mx.np.ones(1))) == [3]
    assert values(block_of(lambda F, x: kind(x))(nd.ones(1))) == [0]


def test_code_that_reads_values_only_of_arrays_runs_imperatively():
    seen = []

    @mx.hybridize
    def doubled(x):
        if isinstance(x, nd.NDArray):
            seen.append(x.asscalar())
        return x * 2

    with pytest.warns(UserWarning, match="after asking isinstance"):
        assert [values(doubled(nd.array([n]))) for n in (1, 2, 3)] == [[2], [4], [6]]
    assert seen == [1, 2, 3]
