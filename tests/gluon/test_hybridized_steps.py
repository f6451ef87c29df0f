"""A training step under `hybridize` gives what the plain loop gives."""

import copy
import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shorthands import times_traced, values
from step_runs import OPTIMIZERS, Run, Setup, assert_same, batch, in_both_ways

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.base import MXNetError
from minigluon.compiler.runtime.program import Program
from minigluon.contrib import amp
from minigluon.gluon import nn

pytestmark = [pytest.mark.usefixtures("on_reference"), pytest.mark.filterwarnings("error")]

SETUPS = st.builds(
    Setup,
    optimizer=st.sampled_from(sorted(OPTIMIZERS)),
    schedules=st.booleans(),
    parts=st.sampled_from([1, 2]),
    clips=st.sampled_from([None, True, False]),
    scales=st.booleans(),
    ctx=st.just(mx.cpu()),
)
ACTIONS = st.sampled_from(
    ["step", "step", "smaller", "overflow", "plain", "rate", "reload", "freeze"]
)


@settings(max_examples=settings.default.max_examples // 3)
@given(setup=SETUPS, actions=st.lists(ACTIONS, min_size=2, max_size=6))
def test_any_run_equals_the_plain_loop(tmp_path_factory, setup, actions):
    if setup.scales and setup.optimizer == "sgld":
        setup = setup._replace(scales=False)
    file = tmp_path_factory.mktemp("states") / "states"

    def play(run):
        seen = [run.step(*batch(0))]
        for number, action in enumerate(actions, 1):
            if action == "rate" and not setup.schedules:
                run.trainer.set_learning_rate(0.01 * number)
            elif action == "reload":
                run.trainer.save_states(file)
                run.step(*batch(9))
                run.trainer.load_states(file)
            elif action == "freeze":
                run.toggle_first_layer()
            x, y = batch(number, 3 if action == "smaller" else 4)
            if action == "overflow" and setup.scales and not setup.clips:
                y[0] = np.inf
            seen.append((run.plain_step if action == "plain" else run.step)(x, y))
        return seen

    in_both_ways(setup, play)


@pytest.mark.parametrize("optimizer", sorted(OPTIMIZERS))
def test_each_optimizer_is_traced_once_under_a_schedule(optimizer):
    setup = Setup(optimizer, schedules=True)
    run = in_both_ways(setup, lambda run: [run.step(*batch(i)) for i in range(4)])
    assert times_traced(run.step) == 1


def test_every_built_in_optimizer_is_among_those():
    ours = {
        n for n, x in mx.optimizer.Optimizer.opt_registry.items() if "minigluon" in x.__module__
    }
    assert ours - {"test"} == set(OPTIMIZERS)


@pytest.mark.parametrize("setup", [Setup("adam", clips=True), Setup("sgd", parts=2, scales=True)])
def test_kernels_agree_too(setup):
    with mx.config.override(backend="auto"):
        in_both_ways(setup, lambda run: [run.step(*batch(i)) for i in range(3)])


def test_a_step_is_one_program(monkeypatch):
    run, runs = Run(Setup("adam", clips=False, scales=True), hybridized=True), []
    x, y = batch(0)
    run.step(x, y)
    plain = Program.run
    monkeypatch.setattr(Program, "run", lambda *given: runs.append(1) or plain(*given))
    run.step(x, y)
    assert len(runs) == 1


def test_a_skipped_step_changes_no_weight_and_no_count():
    run = Run(Setup("adam", scales=True), hybridized=True)
    run.step(*batch(0))
    before, (x, y) = values(run.net[0].weight.data()), batch(1)
    run.step(x, y * np.inf)
    assert values(run.net[0].weight.data()) == before
    assert run.trainer.optimizer.num_update == 1
    assert (run.scaler.skipped_steps, run.scaler.loss_scale) == (1, 2**15)


def test_a_checkpoint_resumes_a_hybridized_run(tmp_path):
    unbroken, resumed = (Run(Setup("adam", schedules=True), hybridized=True) for _ in range(2))
    resumed.step(*batch(7))
    unbroken.step(*batch(0))
    gluon.Checkpoint(unbroken.net, unbroken.trainer).save(tmp_path / "run")
    expected = unbroken.step(*batch(1))
    gluon.Checkpoint(resumed.net, resumed.trainer).load(tmp_path / "run")
    assert_same([resumed.step(*batch(1)), resumed.state()], [expected, unbroken.state()])


def line(optimizer="sgd", dtype="float32", **options):
    """Return `y = w * x` with w = 1, and its trainer."""
    net = nn.Dense(1, in_units=1, use_bias=False, weight_initializer="ones", dtype=dtype)
    net.initialize()
    return net, gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.25, **options})


def descend(net, trainer, x):
    with autograd.record():
        loss = net(x)
    loss.backward()
    trainer.step(1)
    return loss


ONE = nd.ones((1, 1))


def test_each_trainer_and_network_given_as_an_argument_gets_its_own_update():
    step, first, second = mx.hybridize(descend), line(), line(learning_rate=0.5)
    for pair in (first, second, first):
        step(*pair, ONE)
    assert [float(net.weight.data()) for net, _ in (first, second)] == [0.5, 0.5]


def test_a_rate_that_the_function_sets_holds_for_the_step_after_it():
    net, trainer = line()

    @mx.hybridize
    def two_steps():
        for rate in (0.5, 0.125):
            trainer.set_learning_rate(rate)
            descend(net, trainer, ONE)

    two_steps(), two_steps()
    assert float(net.weight.data()) == 1 - 2 * 0.625
    assert (trainer.learning_rate, trainer.optimizer.num_update) == (0.125, 4)


def test_a_rate_that_is_an_argument_becomes_an_input():
    net, trainer = line()

    @mx.hybridize
    def step(rate):
        trainer.set_learning_rate(rate)
        descend(net, trainer, ONE)

    for number in range(1, 9):
        step(number / 8)
        assert (type(trainer.learning_rate), trainer.learning_rate) == (float, number / 8)
    assert (float(net.weight.data()), times_traced(step)) == (1 - 36 / 8, 3)


def test_the_backward_pass_and_the_update_may_be_apart():
    net, trainer = line()

    @mx.hybridize
    def backward(x):
        with autograd.record():
            net(x).backward()

    update = mx.hybridize(lambda: trainer.step(1))
    backward(ONE), trainer.step(1), backward(ONE), update(), backward(ONE), update()
    assert float(net.weight.data()) == 0.25
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="not been updated"):
        warnings.filterwarnings("ignore", ".*imperatively")
        update()


def test_a_parameter_that_the_loss_leaves_out_is_skipped_on_request():
    (used, _), (unused, _) = line(), line()
    trainer = gluon.Trainer([used.weight, unused.weight], "sgd", {"learning_rate": 0.5, "wd": 1})

    @mx.hybridize
    def step():
        with autograd.record():
            used(ONE).backward()
        trainer.step(1, ignore_stale_grad=True)

    step()
    assert (float(used.weight.data()), float(unused.weight.data())) == (0, 1)
    with autograd.record():
        unused(ONE).backward()
    step()
    assert (float(used.weight.data()), float(unused.weight.data())) == (-0.5, 0)


def test_a_16_bit_weight_is_updated_through_its_copy():
    net, trainer = line(dtype="float16", multi_precision=True, learning_rate=2**-13)
    step = mx.hybridize(descend)
    for _ in range(8):
        step(net, trainer, ONE.astype("float16"))
    assert float(net.weight.data()) == 1 - 2**-10


def test_mixed_precision_and_convolutions_agree():
    def trained(wrap):
        mx.random.seed(1)
        net = nn.HybridSequential()
        net.add(nn.Conv2D(2, 3, padding=1), nn.MaxPool2D(), nn.Conv2D(2, 2, strides=2), nn.Dense(1))
        net.initialize()
        step, trainer = wrap(descend), gluon.Trainer(net.collect_params(), "sgd")
        for _ in range(2):
            step(net, trainer, nd.random.normal(shape=(2, 1, 8, 8)))
        return [x.grad().asnumpy() for x in net.collect_params().values()]

    amp.init()
    for ours, plain in zip(trained(mx.hybridize), trained(lambda function: function)):
        np.testing.assert_allclose(ours, plain, rtol=2e-2, atol=1e-4)


def test_a_step_that_fails_is_not_counted():
    table = nn.Embedding(3, 1)
    table.initialize()
    trainer, step = gluon.Trainer(table.collect_params(), "adam"), mx.hybridize(descend)
    step(table, trainer, nd.array([1]))
    before = values(table.weight.data())
    with pytest.raises(IndexError):
        step(table, trainer, nd.array([7]))
    assert (trainer.optimizer.num_update, values(table.weight.data())) == (1, before)


def test_a_norm_that_is_not_finite_warns_and_clips_nothing():
    grad = nd.array([3, 4])
    clip = mx.hybridize(lambda: gluon.utils.clip_global_norm([grad], 2.5))
    norm = clip()
    assert (type(norm), norm, values(grad)) == (np.float32, 5, [1.5, 2])
    grad[0] = np.inf
    with pytest.warns(UserWarning, match="the norm is inf"):
        clip()
    assert values(grad) == [np.inf, 2]


def test_gradients_that_a_variable_holds_are_those_of_the_step():
    net, trainer = line()
    grads = [net.weight.grad()]

    @mx.hybridize
    def step():
        with autograd.record():
            net(ONE * 8).backward()
        gluon.utils.clip_global_norm(grads, 2)
        trainer.step(1)

    step(), step()
    assert float(net.weight.data()) == 0


def test_arrays_of_mx_np_train_too():
    with mx.util.np_shape(), mx.util.np_array():
        net, trainer = line()
        scale = gluon.Parameter("scale", shape=(), init="ones")
        scale.initialize()
        other = gluon.Trainer([scale], "sgd", {"learning_rate": 0.5})

        @mx.hybridize
        def step(x):
            loss = descend(lambda x: (net(x) * scale.data()).sum(), trainer, x)
            other.step(1)
            return loss

        losses = [step(mx.np.ones((1, 1))) for _ in range(2)]
    assert [(type(x), x.shape, float(x)) for x in losses] == [
        (mx.np.ndarray, (), 1),
        (mx.np.ndarray, (), 0.375),
    ]


class Learner(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.net, self.trainer = line()

    def forward(self, x):
        return descend(self.net, self.trainer, x)

    @mx.hybridize
    def learn(self, x):
        return descend(self.net, self.trainer, x)


def test_a_block_may_train_itself():
    learner = Learner()
    learner.hybridize()
    assert [float(learner(ONE)) for _ in range(3)] == [1, 0.75, 0.5]
    assert times_traced(learner) == 1


def test_a_method_belongs_to_its_object_and_ends_with_it():
    learner = Learner()
    assert float(learner.learn(ONE)) == 1
    for other in (copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))):
        assert [float(other.learn(ONE)) for _ in range(2)] == [0.75, 0.5]
    assert (float(learner.learn(ONE)), times_traced(learner.learn)) == (0.75, 1)
    reference = weakref.ref(learner)
    del learner
    gc.collect()
    assert reference() is None


def test_explain_shows_the_update_and_changes_nothing():
    net, trainer = line("adam")
    report = mx.explain(mx.hybridize(descend), net, trainer, ONE)
    assert "Adam" in {name for step in report.forward for name in step.operators}
    assert (float(net.weight.data()), trainer.optimizer.num_update) == (1, 0)


class Halving(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        weight -= grad / 4


def with_own_optimizer(net, trainer, folder):
    other = gluon.Trainer(net.collect_params(), Halving())
    return lambda: descend(net, other, ONE)


def with_lower_rate(net, trainer, folder):
    trainer.set_learning_rate(0.5)

    def step():
        net.weight.lr_mult = 0.5
        descend(net, trainer, ONE)

    return step


def with_updater(net, trainer, folder):
    updater, weight = mx.optimizer.get_updater(trainer.optimizer), net.weight.data()
    return lambda: updater(0, ONE, weight)


def then(action):
    return lambda net, trainer, folder: (
        lambda: action(descend(net, trainer, ONE), net, trainer, folder)
    )


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (with_own_optimizer, "Halving updates each weight in Python"),
        (with_lower_rate, "it changes .*weight"),
        (with_updater, "calls an optimizer itself"),
        (then(lambda loss, *_: loss.asscalar()), "reads the values"),
        (then(lambda loss, net, trainer, _: trainer.optimizer.num_update), "num_update"),
        (then(lambda loss, net, _, folder: net.save_parameters(folder / "a")), "it saves"),
        (then(lambda loss, _, trainer, folder: trainer.save_states(folder / "a")), "save_states"),
        (lambda net, *_: lambda: descend(net, line_trainer(net), ONE), "makes a Trainer"),
    ],
)
def test_what_cannot_be_compiled_runs_imperatively(make, reason, tmp_path):
    net, trainer = line()
    step = mx.hybridize(make(net, trainer, tmp_path))
    with pytest.raises(MXNetError, match=reason):
        mx.explain(step)
    with pytest.warns(UserWarning, match=f"runs imperatively.*{reason}"):
        step(), step(), step()
    assert float(net.weight.data()) == 0.25


def line_trainer(net):
    return gluon.Trainer([net.weight], "sgd", {"learning_rate": 0.25})


def test_copies_on_several_contexts_are_summed_imperatively():
    net, contexts = nn.Dense(1, in_units=1, use_bias=False), [mx.cpu(0), mx.cpu(1)]
    net.initialize("ones", contexts)
    trainer = line_trainer(net)

    @mx.hybridize
    def step(parts):
        with autograd.record():
            autograd.backward([net(x) for x in parts])
        trainer.step(1)

    with pytest.warns(UserWarning, match="runs imperatively"):
        for _ in range(2):
            step([nd.ones((1, 1), ctx) for ctx in contexts])
    assert [float(x) for x in net.weight.list_data()] == [0, 0]


def test_a_mistake_that_is_mended_leaves_the_step_compiled():
    net = nn.Dense(1, in_units=1)
    trainer, step = gluon.Trainer(net.collect_params(), "sgd"), mx.hybridize(descend)
    with pytest.raises(MXNetError, match="has not been initialized"):
        step(net, trainer, ONE)
    net.initialize()
    step(net, trainer, ONE), step(net, trainer, ONE)
    assert trainer.optimizer.num_update == 2


def test_hybridize_needs_a_function():
    with pytest.raises(MXNetError, match="hybridize: function must be a function"):
        mx.hybridize(3)


def adversaries(wrap):
    """Two trainers take turns, and an average follows the weights."""
    maker, judge = nn.Dense(3, in_units=3), nn.Dense(1, in_units=3)
    trainers = []
    for net in (maker, judge):
        net.initialize(mx.init.Xavier())
        trainers.append(gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1}))
    average = nd.zeros((3, 3))

    @wrap
    def step(real):
        with autograd.record():
            fake = maker(nd.random.normal(shape=real.shape))
            loss = nd.tanh(judge(real)) - nd.tanh(judge(fake.detach()))
        loss.backward()
        trainers[1].step(2)
        with autograd.record():
            loss = nd.tanh(judge(fake))
        loss.backward()
        trainers[0].step(2)
        average[:] = (average + maker.weight.data()) / 2
        return loss

    return [step(nd.random.normal(shape=(2, 3))) for _ in range(3)] + [average]


def recurrent(wrap):
    """The step starts with a body, and keeps a state whose graph it has freed."""
    front, lstm = nn.Recompute(nn.Dense(2, flatten=False)), gluon.rnn.LSTM(2, dropout=0.5)
    params = {**front.collect_params(), **lstm.collect_params()}
    front.initialize(mx.init.Xavier()), lstm.initialize(mx.init.Xavier())
    trainer, states = gluon.Trainer(params, "sgd", {"learning_rate": 1}), lstm.begin_state(1)

    @wrap
    def step(x):
        with autograd.record():
            y, states[:] = lstm(front(x), states)
        y.backward()
        trainer.step(1)
        return y

    return [step(nd.random.normal(shape=(3, 1, 2))) for _ in range(3)]


@mx.operator.register("counted_square")
class CountedSquare(mx.operator.CustomOpProp):
    calls = 0

    def create_operator(self, ctx, shapes, dtypes):
        class Square(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                CountedSquare.calls += 1
                self.assign(out_data[0], req[0], in_data[0] ** 2)

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], 2 * in_data[0] * out_grad[0])

        return Square()


def with_a_custom_operator(wrap):
    (net, trainer), CountedSquare.calls = line(), 0
    step = wrap(
        lambda: descend(lambda x: nd.Custom(net(x), op_type="counted_square"), trainer, ONE)
    )
    return [step(), step(), nd.array([CountedSquare.calls])]


@pytest.mark.parametrize("train", [adversaries, recurrent, with_a_custom_operator])
def test_other_kinds_of_step_agree(train):
    found = []
    for wrap in (mx.hybridize, lambda function: function):
        mx.random.seed(1)
        found.append(train(wrap))
    for ours, plain in zip(*found, strict=True):
        np.testing.assert_allclose(ours.asnumpy(), plain.asnumpy(), rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*runs imperatively")
def test_a_bad_batch_size_is_raised_after_what_comes_before_the_step():
    def play(run):
        def learn(x, count):
            with autograd.record():
                loss = run.net(x).square()
            loss.backward()
            run.trainer.step(count)

        step = learn if run.step == run.plain_step else mx.hybridize(learn)
        for count in (2, 3, 4, 5):
            step(batch(count)[0], count)
        with pytest.raises(MXNetError, match="above 0"):
            step(batch(0)[0], 0)
        left = [grad.copy() for grad in run.grads()]
        step(batch(1)[0], 6)
        return left

    in_both_ways(Setup("adam"), play)


def test_a_repeated_step_notices_an_argument_with_other_strides_or_in_its_own_memory():
    outcomes = []
    for wrap in (lambda function: function, mx.hybridize):
        weight = nd.array([[1, 2], [3, 4]])
        weight.attach_grad()

        @wrap
        def learn(x):
            with autograd.record():
                loss = weight * weight * x  # noqa: B023
            loss.backward()
            weight[:] = weight - weight.grad / 8  # noqa: B023
            return x + 1

        rows = np.array([[1, 2], [3, 4]], "float32")
        given = [nd.array(rows)] * 3 + [nd.from_dlpack(rows.T), weight.detach()]
        with warnings.catch_warnings(), mx.config.override(backend="auto"):
            warnings.simplefilter("ignore")  # The last call runs imperatively.
            outcomes.append([(learn(x).tolist(), weight.tolist()) for x in given])
    assert outcomes[0] == outcomes[1]
