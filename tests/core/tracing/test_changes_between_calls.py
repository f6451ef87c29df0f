"""A hybridized block keeps giving its imperative twin's answers, whatever changes between calls."""

import copy
import dataclasses
import pickle
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn
from minigluon.support import config

WIDTH = 3


@dataclasses.dataclass
class Extras:
    """An argument. `note` is never read, and `total` is written."""

    bias: object
    factors: list
    note: str = ""
    total: object = None


class Doubling:
    """A hook that changes a result. It is a class, so that it can be pickled."""

    def __init__(self):
        self.calls = 0

    def __call__(self, block, inputs, output=None):
        self.calls += 1
        if output is not None and not autograd.is_recording():
            output *= 2


class Mixer(gluon.HybridBlock):
    """It depends on each thing that a trace could wrongly hold on to."""

    def __init__(self, reads_shape):
        super().__init__()
        self.reads_shape, self.gain, self.outer = reads_shape, 0.5, nd.ones(WIDTH)
        self.first, self.second = (nn.Dense(WIDTH, in_units=WIDTH) for _ in range(2))
        self.norm = nn.BatchNorm(in_channels=WIDTH, epsilon=0.1)
        self.dropout = nn.Dropout(0.25)
        self.shift = self.params.get("shift", shape=(WIDTH,))
        self.options = types.SimpleNamespace(powers=[1], table=np.ones(WIDTH))
        self.memory, self.sums, self.hook = None, [], Doubling()

    def hybrid_forward(self, F, x, scale, extras, mask=None, *, shift):
        y = self.norm(self.first(x)).tanh() * scale + shift
        y = y * sum(self.options.powers) * nd.array(self.options.table, dtype=self.shift.dtype)
        y = y * sum(extras.factors) + extras.bias
        if self.memory is not None:
            y = y + self.memory.astype(self.shift.dtype) / 8
        self.memory, extras.total = y.mean(axis=0).detach(), y.sum()
        self.sums.append(x.sum())
        y = self.second(self.dropout(y if mask is None else y * mask))
        y = y * (self.gain if autograd.is_training() else 2) + self.outer.astype(self.shift.dtype)
        return y / x.shape[0] if self.reads_shape else y, F.sum(x * shift, axis=1)


def values(seed, shape, dtype):
    return nd.array(np.random.RandomState(seed).uniform(-1, 1, shape), dtype=dtype)


@dataclasses.dataclass
class Twin:
    net: Mixer
    hybridized: bool
    path: object
    dtype: str = "float32"
    extras: Extras = dataclasses.field(default_factory=lambda: Extras(None, [1]))
    handles: list = dataclasses.field(default_factory=list)

    def parameter(self, number):
        trained = ("first.weight", "first.bias", "second.weight", "norm.gamma", "shift")
        return self.net._collect_params_with_prefix()[(*trained, "norm.running_mean")[number]]

    def call(self, rows, scale, mask, transposed, records, trains, wants_grad, head):
        x = values(rows, (WIDTH, rows) if transposed else (rows, WIDTH), self.dtype)
        x = nd.from_numpy(x.asnumpy().T) if transposed else x
        if wants_grad:
            x.attach_grad()
        masks = {"none": {}, "same": {"mask": x}, "row": {"mask": values(1, WIDTH, self.dtype)}}
        self.extras.bias = values(len(self.net.sums), WIDTH, self.dtype)
        self.extras.note += "."
        mx.random.seed(rows)
        with (autograd.record if records else autograd.pause)(train_mode=trains):
            outputs = list(self.net(x, scale, self.extras, **masks[mask]))
        if records and (wants_grad or self.net.shift.grad_req != "null"):
            autograd.backward(outputs[head:])
        return outputs + [x.grad] * wants_grad

    def state(self):
        parameters = self.net._collect_params_with_prefix().values()
        grads = [p.grad() for p in parameters if p.grad_req != "null"]
        kept = [self.net.memory, self.extras.total, *self.net.sums, nd.array([self.net.hook.calls])]
        return [p.data() for p in parameters] + grads + kept

    def set_data(self, number, seed):
        self.parameter(number).set_data(values(seed, self.parameter(number).shape, "float32"))

    def write(self, number, seed):
        self.parameter(number).data()[1:] *= seed / 4

    def write_outer(self, seed):
        self.net.outer[:] = seed

    def reinitialize(self, number, seed):
        self.parameter(number).initialize(mx.init.Constant(seed / 4), force_reinit=True)

    def ask(self, number, grad_req):
        self.parameter(number).grad_req = grad_req

    def cast(self, dtype):
        self.net.cast(dtype)
        self.dtype = dtype

    def set_attribute(self, gain):
        self.net.gain = gain

    def set_rate(self, seed):
        self.net.dropout._rate = seed / 16

    def replace_outer(self, seed):
        self.net.outer = values(seed, WIDTH if seed % 2 else 1, "float32")

    def set_options(self, number, seed):
        if number < 2:
            self.net.options.powers.append(seed / 8)
        elif number < 4:
            self.net.options.table[number - 2] = seed / 4
        else:
            self.net.options = types.SimpleNamespace(powers=[number - 3], table=np.ones(WIDTH))

    def forget(self):
        self.net.memory = None

    def set_extras(self, in_place, seed):
        if in_place:
            self.extras.factors[0] = seed / 4
        else:
            self.extras = Extras(None, [1, seed / 4])

    def add_hook(self, before, number):
        block = [self.net, self.net.first, self.net.norm][number % 3]
        register = block.register_forward_pre_hook if before else block.register_forward_hook
        if before or block is not self.net:
            self.handles.append(register(self.net.hook))

    def detach_hooks(self):
        while self.handles:
            self.handles.pop().detach()

    def share(self):
        self.net.second.weight = self.net.first.weight

    def replace_child(self, seed):
        self.net.second = nn.Dense(WIDTH, in_units=WIDTH, dtype=self.dtype)
        self.net.second.initialize(mx.init.Constant(seed / 4))

    def save(self):
        self.net.save_parameters(self.path)

    def load(self):
        try:
            self.net.load_parameters(self.path, cast_dtype=True)
        except mx.MXNetError as error:  # The file may be from before `share`.
            assert self.net.second.weight is self.net.first.weight
            assert "one shared parameter" in str(error)

    def move(self):
        self.net.collect_params().reset_ctx(mx.cpu())

    def copy(self, pickles):
        self.detach_hooks()
        self.net = pickle.loads(pickle.dumps(self.net)) if pickles else copy.deepcopy(self.net)


def change(name, *arguments):
    return st.tuples(st.just(name), st.tuples(*arguments))


numbers, seeds = st.integers(0, 5), st.integers(0, 7)
changes = st.one_of(
    *(change(name, numbers, seeds) for name in ("set_data", "write", "reinitialize")),
    *(change(name, seeds) for name in ("write_outer", "set_attribute", "replace_child")),
    *(change(name) for name in ("share", "save", "load", "move")),
    *(change(name, seeds) for name in ("set_rate", "replace_outer")),
    *(change(name) for name in ("forget", "detach_hooks")),
    change("set_options", numbers, seeds),
    change("set_extras", st.booleans(), seeds),
    change("add_hook", st.booleans(), numbers),
    change("ask", numbers, st.sampled_from(["write", "add", "null"])),
    change("cast", st.sampled_from(["float64", "float32"])),
    change("copy", st.booleans()),
)
CALL = {
    "rows": st.sampled_from([4, 1, 3, 17]),
    "scale": st.sampled_from([1, 1.0, True, 0.0, -0.0, 2, 0.3, -1]),
    "mask": st.sampled_from(["none", "same", "row"]),
    "head": st.integers(0, 1),
    **dict.fromkeys(["transposed", "records", "trains", "wants_grad"], st.booleans()),
}


@st.composite
def similar_calls(draw):
    """Two kinds of call that differ in one thing, which the key of a cache might leave out."""
    first, name = draw(st.fixed_dictionaries(CALL)), draw(st.sampled_from(list(CALL)[::-1]))
    return [first, first | {name: draw(CALL[name].filter(lambda x: x is not first[name]))}]


@pytest.mark.parametrize("backend", ["reference", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:.*runs imperatively")
@settings(max_examples=settings().max_examples // 2)
@given(reads_shape=st.booleans(), kinds=similar_calls(), data=st.data())
def test_the_twins_agree(backend, tmp_path_factory, reads_shape, kinds, data):
    """Each kind of call is traced before any change, and then meets its old trace again."""
    twins, folder = [], tmp_path_factory.getbasetemp()
    for hybridized in (False, True):
        mx.random.seed(0)
        twins.append(twin := Twin(Mixer(reads_shape), hybridized, folder / f"twin{hybridized}"))
        twin.net.initialize(mx.init.Uniform(1))
        twin.net.hybridize(hybridized)
        twin.save()
    for turn, call in enumerate(kinds * 4):
        made, results = data.draw(st.lists(changes, max_size=3 * (turn > 1))), []
        for twin in twins:
            with config.override(backend=backend if twin.hybridized else "reference"):
                for name, arguments in made:
                    getattr(twin, name)(*arguments)
                results.append(twin.call(**call) + twin.state())
        for wanted, got in zip(*results, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), rtol=1e-4, atol=1e-4)
