"""A hybridized block keeps giving its imperative twin's answers, whatever changes between calls."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigluon as mx
from minigluon import autograd, config, gluon, nd
from minigluon.gluon import nn

WIDTH = 3


class Mixer(gluon.HybridBlock):
    """It depends on each thing that a trace could wrongly hold on to."""

    def __init__(self, reads_shape):
        super().__init__()
        self.reads_shape, self.gain, self.outer = reads_shape, 0.5, nd.ones(WIDTH)
        self.first, self.second = (nn.Dense(WIDTH, in_units=WIDTH) for _ in range(2))
        self.norm = nn.BatchNorm(in_channels=WIDTH, epsilon=0.1)
        self.dropout = nn.Dropout(0.25)
        self.shift = self.params.get("shift", shape=(WIDTH,))

    def hybrid_forward(self, F, x, scale, mask=None, *, shift):
        y = self.norm(self.first(x)).tanh() * scale + shift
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

    def parameter(self, number):
        trained = ("first.weight", "first.bias", "second.weight", "norm.gamma", "shift")
        return self.net._collect_params_with_prefix()[(*trained, "norm.running_mean")[number]]

    def call(self, rows, scale, mask, transposed, records, trains, wants_grad, head):
        x = values(rows, (WIDTH, rows) if transposed else (rows, WIDTH), self.dtype)
        x = nd.from_numpy(x.asnumpy().T) if transposed else x
        if wants_grad:
            x.attach_grad()
        masks = {"none": {}, "same": {"mask": x}, "row": {"mask": values(1, WIDTH, self.dtype)}}
        mx.random.seed(rows)
        with (autograd.record if records else autograd.pause)(train_mode=trains):
            outputs = list(self.net(x, scale, **masks[mask]))
        if records and (wants_grad or self.net.shift.grad_req != "null"):
            if head:  # The twins differ in what they do to gradients that no head reaches.
                self.net.collect_params().zero_grad()
            autograd.backward(outputs[head:])
        return outputs + [x.grad] * wants_grad

    def state(self):
        parameters = self.net._collect_params_with_prefix().values()
        grads = [p.grad() for p in parameters if p.grad_req != "null"]
        return [p.data() for p in parameters] + grads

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
        self.net.hybridize(self.hybridized)  # As docs/hybridize.md asks.

    def share(self):
        self.net.second.weight = self.net.first.weight

    def replace_child(self, seed):
        self.net.second = nn.Dense(WIDTH, in_units=WIDTH, dtype=self.dtype)
        self.net.second.initialize(mx.init.Constant(seed / 4))

    def save(self):
        self.net.save_parameters(self.path)

    def load(self):
        self.net.load_parameters(self.path, cast_dtype=True)

    def move(self):
        self.net.collect_params().reset_ctx(mx.cpu())

    def copy(self, pickles):
        self.net = pickle.loads(pickle.dumps(self.net)) if pickles else copy.deepcopy(self.net)


def change(name, *arguments):
    return st.tuples(st.just(name), st.tuples(*arguments))


numbers, seeds = st.integers(0, 5), st.integers(0, 7)
changes = st.one_of(
    *(change(name, numbers, seeds) for name in ("set_data", "write", "reinitialize")),
    *(change(name, seeds) for name in ("write_outer", "set_attribute", "replace_child")),
    *(change(name) for name in ("share", "save", "load", "move")),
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
    for turn, call in enumerate(kinds * 3):
        made, results = data.draw(st.lists(changes, max_size=2 * (turn > 1))), []
        for twin in twins:
            with config.override(backend=backend if twin.hybridized else "reference"):
                for name, arguments in made:
                    getattr(twin, name)(*arguments)
                results.append(twin.call(**call) + twin.state())
        for wanted, got in zip(*results, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), rtol=1e-4, atol=1e-4)
