import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd, optimizer
from minigluon.base import MXNetError
from minigluon.compiler.runtime.program import Program
from minigluon.gluon import Parameter, Trainer
from minigluon.lr_scheduler import FactorScheduler

TWO = [mx.cpu(0), mx.cpu(1)]
UNIT_RATE = {"learning_rate": 1}


def ones(name="w", ctx=None, shape=(1,), **options):
    parameter = Parameter(name, shape=shape, init="ones", **options)
    parameter.initialize(ctx=ctx)
    return parameter


def backward(*arrays):
    """Give each array the gradient of its square, times one more than its device's number."""
    with autograd.record():
        losses = [array * array * (array.context.device_id + 1) for array in arrays]
    autograd.backward(losses)


def train(trainer, parameter, steps):
    for _ in range(steps):
        backward(*parameter.list_data())
        trainer.step(8)
    return values(parameter)


def values(*parameters):
    return [array.asscalar() for parameter in parameters for array in parameter.list_data()]


def test_a_step_divides_then_clips_and_honours_multipliers():
    parameters = [ones("a"), ones("b", lr_mult=2, wd_mult=0), ones("c", grad_req="null")]
    options = {"learning_rate": 1, "wd": 0.25, "rescale_grad": 2, "clip_gradient": 0.75}
    trainer = Trainer(parameters * 2, "sgd", options)
    backward(parameters[0].data(), parameters[1].data())
    trainer.step(8)
    assert values(*parameters) == [0.25, 0, 1]
    parameters[0].lr_mult = 0
    trainer.optimizer.set_lr_mult({"b": 0.25})
    trainer.set_learning_rate(4)
    parameters[1].set_data(nd.array([3]))
    backward(parameters[0].data(), parameters[1].data())
    trainer.step(8)
    assert values(*parameters) == [0.25, 1.5, 1] and trainer.learning_rate == 4


def test_a_step_is_one_run_of_one_program(monkeypatch):
    parameters = [ones(f"w{i}", shape=(i + 1, 2)) for i in range(4)]
    trainer, programs, find = Trainer(parameters, "adam"), [], Program.executable_for

    def counted(program, arrays):
        return lambda *rest: (programs.append(program), find(program, arrays)(*rest))[1]

    for step in range(3):
        backward(*(parameter.data() for parameter in parameters))
        trainer.set_learning_rate(0.1**step)
        with monkeypatch.context() as patch:
            patch.setattr(Program, "executable_for", counted)
            trainer.step(step + 1)
        if not step:
            programs.clear()  # The first step also makes the states.
    assert len(programs) == 2 and programs[0] is programs[1] and programs[0].updates


def test_a_stale_gradient_stops_the_whole_step_unless_ignored():
    used, unused = ones("used"), ones("unused")
    trainer = Trainer([used, unused], "sgd", {"learning_rate": 1, "wd": 1})
    backward(used.data())
    with pytest.raises(UserWarning, match=r"'unused'.*ignore_stale_grad"):
        trainer.step(1)
    assert values(used, unused) == [1, 1]
    for _ in range(2):
        trainer.step(1, ignore_stale_grad=True)
        assert values(used, unused) == [-2, 1]


def test_a_parameter_that_still_waits_for_its_shape_is_stale():
    waiting = ones("waiting", shape=(0,), allow_deferred_init=True)
    trainer = Trainer([waiting], "sgd", UNIT_RATE)
    trainer.step(1, ignore_stale_grad=True)
    with pytest.raises(MXNetError, match="no values yet"):
        trainer.step(1)
    waiting.shape = (1,)
    assert train(trainer, waiting, 1) == [0.75]


def test_the_trainer_follows_a_parameter_that_changes():
    parameter = ones()
    trainer = Trainer({"w": parameter}, "sgd", {"learning_rate": 1, "multi_precision": True})
    assert train(trainer, parameter, 1) == [0.75]
    parameter.initialize(force_reinit=True)
    assert train(trainer, parameter, 1) == [0.75]
    parameter.cast("float16")
    assert train(trainer, parameter, 1) == [0.75**2]
    parameter.grad_req = "null"
    trainer.step(1)
    parameter.grad_req = "add"
    assert train(trainer, parameter, 1) == [0.75**3]


@pytest.mark.parametrize("name", ["sgd", "dcasgd", "adam", "lagging"])
@pytest.mark.parametrize(
    "dtypes", [("float32", "float64"), ("float32", "float16"), ("float16", "float32")]
)
def test_states_outlast_a_cast(name, dtypes, on_reference):
    def run(before, after):
        parameter = ones(dtype=before)
        options = {"momentum": 0.5} if "sgd" in name else {}
        options |= {"learning_rate": 0.25, "multi_precision": True}
        trainer = Trainer([parameter], name, options)
        train(trainer, parameter, 2)
        parameter.cast(after)
        return train(trainer, parameter, 1)

    assert run(*dtypes) == pytest.approx(run("float32", "float32"), abs=1e-3)


@pytest.mark.parametrize("name", ["sgd", "adam", "nadam", "lars"])
def test_a_second_trainer_on_one_optimizer_steps_as_the_first_did(name, on_reference):
    shared, runs = optimizer.create(name, learning_rate=0.25, rescale_grad=2), []
    for _ in range(2):
        parameter = ones()
        runs.append(train(Trainer([parameter], shared), parameter, 3))
    assert runs[0] == runs[1] and (shared.rescale_grad, shared.num_update) == (2, 6)


def test_a_second_trainer_goes_on_with_the_schedule_even_when_resumed(tmp_path):
    shared, seen = optimizer.SGD(lr_scheduler=lambda count: seen.append(count) or 0), []
    parameter = ones()
    train(Trainer([parameter], shared), parameter, 2)
    train(second := Trainer([parameter], shared), parameter, 1)
    second.save_states(tmp_path / "states")
    resumed = Trainer([parameter], "sgd", {"lr_scheduler": shared.lr_scheduler})
    resumed.load_states(tmp_path / "states")
    train(resumed, parameter, 1)
    assert seen == [1, 2, 3, 4]


def test_trainers_that_take_turns_on_one_optimizer_keep_their_counts_and_multipliers(on_reference):
    def run(share):
        made = [optimizer.Adam(0.1, lr_scheduler=FactorScheduler(1, 0.5)) for _ in range(2)]
        first, second = ones(), ones(lr_mult=3)
        trainers = Trainer([first], made[0]), Trainer([second], made[0 if share else 1])
        for _ in range(3):
            train(trainers[0], first, 2)
            train(trainers[1], second, 1)
        return values(first, second), [trainer.learning_rate for trainer in trainers]

    assert run(share=True) == run(share=False)


def test_loaded_states_leave_no_batch_size_in_the_optimizer():
    trainer = Trainer([ones()], "sgd")
    trainer.load_states(Path(__file__).with_name("sgd_version_1.states"))
    assert trainer.optimizer.rescale_grad == 1


def test_a_recorded_graph_keeps_the_weights_from_before_a_step():
    parameter = ones()
    with autograd.record():
        later = parameter.data() * parameter.data()
    train(Trainer([parameter], "sgd", UNIT_RATE), parameter, 1)
    later.backward()
    assert parameter.grad().asscalar() == 2


@pytest.mark.parametrize(("kvstore", "expected"), [("device", [0.25, 0.25]), (None, [0.75, 0.5])])
def test_gradients_are_summed_over_contexts(kvstore, expected):
    parameter = ones(ctx=TWO)
    trainer = Trainer([parameter], "sgd", UNIT_RATE, kvstore)
    assert train(trainer, parameter, 1) == expected and trainer.optimizer.num_update == 1


def test_summed_gradients_can_be_changed_before_the_update():
    parameter = ones(ctx=TWO)
    trainer = Trainer([parameter], "sgd", UNIT_RATE)
    backward(*parameter.list_data())
    trainer.allreduce_grads()
    for grad in parameter.list_grad():
        grad -= 1
    trainer.update(1)
    assert values(parameter) == [-4, -4]


def test_copies_stay_equal_when_a_batch_reaches_only_one():
    parameter = ones(ctx=TWO)
    trainer = Trainer([parameter], "sgd", UNIT_RATE)
    train(trainer, parameter, 1)
    backward(parameter.data(TWO[1]))
    trainer.step(1, ignore_stale_grad=True)
    assert values(parameter) == [-0.75, -0.75]


@optimizer.register
class Lagging(optimizer.Optimizer):
    def create_state(self, index, weight):
        return {"last": nd.zeros_like(weight), "calls": [0]}

    def update(self, index, weight, grad, state):
        self._update_count(index)
        state["calls"][0] += 1
        weight[:] -= self._get_lr(index) * state["last"] / state["calls"][0]
        state["last"][:] = grad * self.rescale_grad


def test_a_users_optimizer_is_found_by_name():
    parameter = ones()
    assert train(Trainer([parameter], "lagging", UNIT_RATE), parameter, 2) == [0.875]


@pytest.mark.parametrize("ctx", [TWO[:1], TWO])
@pytest.mark.parametrize(
    ("name", "dtype"), [("adam", "float32"), ("adam", "float16"), ("lagging", "float32")]
)
def test_a_resumed_run_equals_the_unbroken_one(name, dtype, ctx, tmp_path):
    def start(rate):
        parameter = ones(ctx=ctx, dtype=dtype)
        schedule = FactorScheduler(2, 0.5)
        options = {"learning_rate": rate, "lr_scheduler": schedule, "multi_precision": True}
        return Trainer([parameter], name, options), parameter

    (first, old), (second, new) = start(0.1), start(7)
    train(first, old, 3)
    first.save_states(tmp_path / "states")
    new.set_data(old.data(ctx[0]))
    second.load_states(tmp_path / "states")
    assert train(second, new, 3) == train(first, old, 3)


def test_a_pickled_trainer_continues_with_its_own_parameters():
    parameter = ones(lr_mult=2)
    trainer = Trainer([parameter], "adam")
    train(trainer, parameter, 2)
    twins = pickle.loads(pickle.dumps((trainer, parameter)))
    assert train(*twins, 2) == train(trainer, parameter, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_the_format_still_loads(version):
    parameter = ones()
    trainer = Trainer([parameter], "sgd")
    trainer.load_states(Path(__file__).with_name(f"sgd_version_{version}.states"))
    assert (trainer.learning_rate, trainer.optimizer.num_update) == (1, 1)
    assert train(trainer, parameter, 1) == [1 - 0.5 * 0.25 - 0.25]


@pytest.mark.parametrize(
    "schedule",
    [
        FactorScheduler(2, 0.5, warmup_steps=2),
        mx.lr_scheduler.MultiFactorScheduler([1, 4], 0.5),
        mx.lr_scheduler.PolyScheduler(5, pwr=3),
        mx.lr_scheduler.CosineScheduler(5, final_lr=0.001),
    ],
)
def test_a_built_in_scheduler_comes_back(schedule, tmp_path):
    Trainer([], "sgd", {"lr_scheduler": schedule}).save_states(tmp_path / "states")
    (trainer := Trainer([], "sgd")).load_states(tmp_path / "states")
    assert [trainer.optimizer.lr_scheduler(n) for n in range(7)] == list(map(schedule, range(7)))


def test_a_scheduler_that_cannot_come_back_must_be_given(tmp_path):
    Trainer([], "sgd", {"lr_scheduler": lambda count: 1}).save_states(tmp_path / "states")
    for options in ({}, {"lr_scheduler": FactorScheduler(2)}):
        with pytest.raises(MXNetError, match="saved under a function"):
            Trainer([], "sgd", options).load_states(tmp_path / "states")


def test_copies_that_are_not_summed_resume_with_their_own_states(tmp_path):
    old, new = ones(ctx=TWO), ones(ctx=TWO)
    first, second = (Trainer([x], "sgd", {"momentum": 0.5}, kvstore=None) for x in (old, new))
    train(first, old, 2)
    mx.gluon.Checkpoint(first).save(tmp_path / "run")
    mx.gluon.Checkpoint(second).load(tmp_path / "run")
    assert train(second, new, 2) == train(first, old, 2)


def test_states_without_settings_keep_their_counts(on_reference):
    first, second = (optimizer.Updater(optimizer.Adam(rate)) for rate in (0.5, 0.25))
    weight, grad = nd.ones(1), nd.ones(1)
    first(0, grad, weight)
    second.set_states(first.get_states())
    second(0, grad, weight)
    assert weight.asscalar() == pytest.approx(0.25, abs=1e-4)


def test_wrong_files_are_refused_and_change_nothing(tmp_path):
    def header(text):
        return {"minigluon.optimizer": nd.array(np.frombuffer(text.encode(), "u1"), dtype="uint8")}

    for name, shape in [("adam", (1,)), ("sgd", (2,))]:
        other = ones(shape=shape)
        trainer = Trainer([other], name)
        backward(other.data())
        trainer.step(1)
        trainer.save_states(tmp_path / name)
    (tmp_path / "cut").write_bytes((tmp_path / "sgd").read_bytes()[:-9])
    (tmp_path / "pickled").write_bytes(pickle.dumps(print))
    nd.save(tmp_path / "weights", {"w": nd.ones(1)})
    nd.save(tmp_path / "newer", header(json.dumps({"version": 3})))
    nd.save(tmp_path / "hollow", header(json.dumps({"version": 1, "content": []})))
    nd.save(tmp_path / "deep", header("[" * 100_000))

    trainer = Trainer([ones()], "sgd", UNIT_RATE)
    for name, cause in {
        "adam": "states of Adam",
        "sgd": r"w has the shape \(1,\), its state \(2,\)",
        "cut": "cut short",
        "pickled": "pickle",
        "weights": "nd.load",
        "newer": "version 3",
        "hollow": "damaged",
        "deep": "damaged",
    }.items():
        with pytest.raises(MXNetError, match=f"{name}'.*{cause}"):
            trainer.load_states(tmp_path / name)
    assert (trainer.learning_rate, trainer.optimizer.num_update) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Trainer(mx.gluon.nn.Sequential(), "sgd"), "collect_params"),
        (lambda: Trainer([nd.ones(1)], "sgd"), "Parameters"),
        (lambda: Trainer([], optimizer.SGD(), UNIT_RATE), "already a SGD"),
        (lambda: Trainer([], "sgd", 0.1), "optimizer_params"),
        (lambda: Trainer([], "sgd", kvstore="dist_async"), "kvstore"),
        (lambda: Trainer([], "sgd", compression_params={"type": "2bit"}), "compression_params"),
        (lambda: Trainer([], "sgd").step(0), "batch_size"),
        (lambda: Trainer([], "sgd").step((8, 3)), "batch_size"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call()
