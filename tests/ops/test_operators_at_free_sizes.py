"""Each operator of the table, traced with every axis free, gives the bits of a plain trace."""

import contextlib

import numpy as np
import pytest
from op_harness import ROWS, TARGETS, Traced, arrays_of, function_named, heads_for, listed
from op_records import FLOATS, B, Data, Index, State

import minigluon as mx
from minigluon import nd
from minigluon.core.tracing.free_traces import FreeTraces


def inputs_of(call, more):
    """Return a call's inputs, with `more` rows in each batch."""
    rng, inputs = np.random.RandomState(7), []
    for given in call.inputs:
        if isinstance(given, Data | Index):
            shape = [int(n) + more * (n is B) for n in given.shape]
            with np.errstate(all="ignore"):
                given = given.draw(rng, shape, "float32").astype(getattr(given, "dtype", "float32"))
        inputs.append(given)
    return arrays_of(inputs)


def block_for(row, call):
    def function(F, *arguments):
        results = function_named(row.name, F)(*arguments, **call.attributes)
        return [result.as_nd_ndarray() for result in listed(results)]

    return Traced(function, inputs_of(call, 0))


def bits(block, row, call, more=0):
    """Return the bits of the results, of the gradients, and of the inputs afterwards."""
    arguments, anchor = inputs_of(call, more), mx.nd.zeros(1)
    kinds = zip(arguments, call.inputs)
    tracked = [x for x, given in kinds if isinstance(given, Data) and type(given) is not State]
    tracked = tracked if row.slopes else []
    for array in (anchor, *tracked):
        array.attach_grad()
    arrays = [x for x in arguments if isinstance(x, mx.nd.NDArray)]
    mx.random.seed(3)
    with mx.autograd.record(train_mode=call.training):
        results = listed(block(anchor, *arrays))
        floats = [y + anchor.astype(y.dtype) for y in results if np.dtype(y.dtype).name in FLOATS]
    if floats and tracked:
        heads = heads_for([y.asnumpy() for y in floats])
        mx.autograd.backward(floats, [mx.nd.array(h, dtype=y.dtype) for y, h in zip(floats, heads)])
    found = [*results, *(x.grad for x in tracked), *arrays]
    return [(x.shape, x.dtype, x.asnumpy().tobytes()) for x in found]


@contextlib.contextmanager
def every_axis_free():
    """Pretend that each call follows one whose sizes were all 0."""
    attempt = FreeTraces.attempt

    def after_an_empty_call(self, call, *arguments):
        self.note(call._replace(slots=[0] * len(call.slots)), compiles=True)
        return attempt(self, call, *arguments)

    def refuse(self, call, error):
        raise AssertionError("an operator may fix a size, but not fail on one") from error

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FreeTraces, "attempt", after_an_empty_call)
        patch.setattr(FreeTraces, "give_up", refuse)
        yield


def cases():
    for target in TARGETS:
        for row in ROWS:
            for i, call in enumerate(row.samples):
                is_quick = i == 0 and (target is TARGETS[0]) and not row.is_numpy
                marks = [] if is_quick else pytest.mark.slow
                if any(isinstance(given, Data | Index) for given in call.inputs):
                    name = f"{target}-{row.name}-{i}"
                    yield pytest.param(target, row, call, id=name, marks=marks)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy.*")
@pytest.mark.parametrize("target, row, call", list(cases()))
def test_a_free_trace_from_another_batch_gives_the_same_bits(target, row, call):
    with target.in_use():
        expected, block = bits(block_for(row, call), row, call), block_for(row, call)
        with every_axis_free():
            with contextlib.suppress(mx.MXNetError, ValueError):  # Some samples suit one batch.
                bits(block, row, call, more=4)
            assert bits(block, row, call) == expected


def places(x):
    return nd.arange(x.shape[0], dtype="int32")


# Each takes a matrix of n rows, and gives n to an operator in some way.
USES_OF_A_SIZE = {
    "segment_sum": lambda x, n: nd.segment_sum(x, places(x), n),
    "segment_max": lambda x, n: nd.segment_max(x, places(x), n),
    "index_add": lambda x, n: nd.index_add(x, places(x), x),
    "Embedding": lambda x, n: nd.Embedding(places(x), x, input_dim=n, output_dim=4),
    "CTCLoss": lambda x, n: nd.CTCLoss(x.T.expand_dims(1), nd.ones((1, 2))),
    "fill_element_0index": lambda x, n: nd.fill_element_0index(x.T, x[0], nd.ones(4)),
    "ravel_multi_index": lambda x, n: nd.ravel_multi_index(nd.ones((2, 3)), shape=(4, n)),
    "unravel_index": lambda x, n: nd.unravel_index(places(x), shape=(n, 4)),
    "np.roll": lambda x, n: mx.np.roll(x.as_np_ndarray(), (n // 2, 1), (0, 1)),
    "np.roll, flat": lambda x, n: mx.np.roll(x.as_np_ndarray(), -1),
    "np.split": lambda x, n: mx.np.split(x.as_np_ndarray(), [n // 2])[1],
    "np.array_split": lambda x, n: mx.np.array_split(x.as_np_ndarray(), 3)[1],
    "np.repeat": lambda x, n: mx.np.repeat(x.as_np_ndarray(), n, 1),
    "np.size": lambda x, n: x / mx.np.size(x),
    "np.pad": lambda x, n: mx.np.pad(x.as_np_ndarray(), 2),
}


@pytest.mark.usefixtures("on_reference")
@pytest.mark.parametrize("use", USES_OF_A_SIZE.values(), ids=USES_OF_A_SIZE)
def test_a_size_that_an_operator_is_given_stays_free(use):
    function = mx.hybridize(lambda x: use(x, x.shape[0]))
    for n in range(20, 40):
        x = nd.sin(nd.arange(4 * n)).reshape((n, 4))
        np.testing.assert_array_equal(function(x).asnumpy(), use(x, n).asnumpy())
    report = mx.explain(function, x)
    assert report.free[0] == "input 0 is float32[n0, 4]" and len(report.retraces) <= 3


def test_a_complaint_names_the_size_of_the_call_at_hand():
    function = mx.hybridize(lambda x, ids: nd.segment_sum(x, ids, x.shape[0]))
    for n in (5, 6, 7):
        function(nd.ones(n), nd.zeros(n))
    with pytest.raises(mx.MXNetError, match="segment_ids is outside the range from 0 to 8"):
        function(nd.ones(9), nd.full(9, 9))
