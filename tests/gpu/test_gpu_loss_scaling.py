"""A GPU skips overflowed steps by itself, and ends where a host that waited for each would."""

import copy
import pickle

import numpy as np
import pytest
from gpu_harness import GPU, SIMULATED, needs_simulator, needs_two_gpus

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon import device_steps
from minigluon.lr_scheduler import CosineScheduler, MultiFactorScheduler

SLOPES = [1, 2, np.inf, 3, -1, np.nan, -np.inf, 2, 1, -2, 1]
RARER = "nag signum dcasgd adamax nadam lamb adagrad groupadagrad adadelta rmsprop ftml ftrl"
MOMENTUM = {"momentum": 0.9}


class Run:
    """Two weights, with a loss whose gradient is `slope` times the weight."""

    def __init__(self, contexts, name="adam", options=(), dtype="float32", kvstore="device"):
        self.weights = [
            gluon.Parameter(f"w{i}", shape=(2, 2), dtype=dtype, lr_mult=1 + i / 3) for i in range(2)
        ]
        for weight in self.weights:
            weight.initialize(mx.init.Constant([[0.5, -1], [0.25, 2]]), contexts)
        options = {"learning_rate": 0.1, **copy.deepcopy(dict(options))}
        self.trainer = gluon.Trainer(self.weights, name, options, kvstore)
        self.scaler = amp.init_trainer(self.trainer)
        self.scaler.loss_scale, self.scaler.growth_interval = 64, 3

    def backward(self, slope, weights=2):
        arrays = [x for weight in self.weights[:weights] for x in weight.list_data()]
        with autograd.record():
            # Only the last array's gradient overflows.
            slopes = [1] * (len(arrays) - 1) + [slope]
            losses = [(x * x).sum() * nd.array([s], x.ctx, x.dtype) for x, s in zip(arrays, slopes)]
            with amp.scale_loss(losses, self.trainer) as scaled:
                autograd.backward(scaled)

    def train(self, slopes=SLOPES, between=lambda run, step: None):
        for step, slope in enumerate(slopes):
            self.backward(slope)
            between(self, step)
            self.trainer.step(3)
        return self

    def counts(self):
        optimizer = self.trainer.optimizer
        counts = optimizer.num_update, optimizer._all_index_update_counts
        return counts, self.trainer.learning_rate, self.scaler._progress()

    def values(self):
        return np.array([x.asnumpy() for weight in self.weights for x in weight.list_data()])


def check(run, monkeypatch, contexts=(GPU,), error=1e-5):
    """Compare `run` with the same where each step waits, on the GPU and on the CPU."""
    started, start = [], device_steps.DeviceSteps.start
    monkeypatch.setattr(device_steps.DeviceSteps, "start", lambda *x: started.append(start(*x)))
    got = run(list(contexts))
    assert started
    monkeypatch.setattr(device_steps, "can_run", lambda optimizer: False)
    waited = run(list(contexts))
    with mx.config.override(backend="reference"):
        on_cpu = run([mx.cpu(ctx.device_id) for ctx in contexts])
    assert got.counts() == waited.counts() == on_cpu.counts()
    assert got.scaler.skipped_steps and np.isfinite(got.values()).all()
    # NVRTC may fuse a product and a sum in one kernel and not in the other.
    slack = 0 if SIMULATED else error
    np.testing.assert_allclose(got.values(), waited.values(), slack, slack)
    np.testing.assert_allclose(got.values(), on_cpu.values(), error, error)


@pytest.mark.parametrize(
    "name",
    ["sgd", "adam", "adamw", *(pytest.param(x, marks=pytest.mark.slow) for x in RARER.split())],
)
def test_each_optimizer_follows_its_schedule_across_skipped_steps(name, monkeypatch):
    options = {"lr_scheduler": CosineScheduler(9, warmup_steps=3)}
    options |= MOMENTUM if name in ("sgd", "nag", "dcasgd") else {}
    options |= {} if name == "groupadagrad" else {"wd": 0.1}
    check(lambda contexts: Run(contexts, name, options).train(), monkeypatch)


@pytest.mark.parametrize("dtype, error", [("float16", 1e-2), ("float64", 1e-12)])
def test_other_dtypes(dtype, error, monkeypatch):
    options = {"multi_precision": True, **MOMENTUM}
    check(lambda contexts: Run(contexts, "sgd", options, dtype).train(), monkeypatch, error=error)


def at_step_4(action):
    return lambda run, step: action(run) if step == 4 else None


@pytest.mark.parametrize(
    "between",
    [
        lambda run, step: amp.unscale(run.trainer),
        lambda run, step: run.trainer.learning_rate,
        lambda run, step: setattr(run.weights[0], "lr_mult", step),
        at_step_4(lambda run: setattr(run.scaler, "loss_scale", 8)),
        at_step_4(lambda run: setattr(run.trainer.optimizer, "beta1", 0.5)),
        at_step_4(lambda run: setattr(run.trainer.optimizer, "num_update", 6)),
        at_step_4(lambda run: run.trainer.optimizer.lr_scheduler.step.insert(0, 1)),
        at_step_4(lambda run: setattr(run.trainer.optimizer, "lr_scheduler", lambda n: 1 / n)),
    ],
)
def test_what_happens_between_backward_and_step_takes_effect(between, monkeypatch):
    options = {"lr_scheduler": MultiFactorScheduler([3, 6], 0.5)}
    check(lambda contexts: Run(contexts, "adam", options).train(SLOPES, between), monkeypatch)


def test_weights_of_different_ages_under_a_rate_set_by_hand(monkeypatch):
    def run(contexts):
        made = Run(contexts)
        made.backward(1, weights=1)
        made.trainer.step(1, ignore_stale_grad=True)
        return made.train(SLOPES, lambda _, step: made.trainer.set_learning_rate(1 / (9 + step)))

    check(run, monkeypatch)


@pytest.mark.parametrize("way", ["states", "pickle"])
def test_a_run_is_saved_with_the_counts_that_only_the_device_knew(way, monkeypatch, tmp_path):
    def run(contexts):
        first = Run(contexts).train(SLOPES[:7])
        if way == "pickle":
            return pickle.loads(pickle.dumps(first)).train(SLOPES[7:])
        gluon.Checkpoint(first.trainer).save(tmp_path / "run")
        second = Run(contexts).train(SLOPES[:3])
        gluon.Checkpoint(second.trainer).load(tmp_path / "run")
        return second.train(SLOPES[7:])

    check(run, monkeypatch)


@needs_two_gpus
@pytest.mark.parametrize("kvstore", ["device", None])
def test_an_overflow_on_one_device_stops_both(kvstore, monkeypatch):
    check(lambda contexts: Run(contexts, kvstore=kvstore).train(), monkeypatch, [GPU, mx.gpu(1)])


def test_a_numpy_loss_keeps_its_kind_and_shape():
    run = Run([GPU]).train([1, 1])
    with amp.scale_loss(mx.np.ones((), ctx=GPU), run.trainer) as scaled:
        assert (type(scaled), scaled.shape, float(scaled)) == (mx.np.ndarray, (), 64)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:amp")
def test_gradients_that_never_recover_bring_a_warning_though_nothing_is_read():
    run = Run([GPU]).train([1])
    with pytest.warns(UserWarning, match="not finite even at"):
        run.train([np.nan] * (device_steps.MOST_STEPS + 1))
    assert (run.scaler.skipped_steps, run.scaler.loss_scale) == (device_steps.MOST_STEPS + 1, 2**-8)


@needs_simulator
@pytest.mark.parametrize("devices", [1, 2])
def test_a_scaled_and_clipped_step_does_not_wait(devices):
    from simulated_gpu.machine import counts

    def clip(run, step):
        amp.unscale(run.trainer)
        grads = [grad for weight in run.weights for grad in weight.list_grad()]
        gluon.utils.clip_global_norm(grads, 1, check_isfinite=False)

    options = {"lr_scheduler": CosineScheduler(9)}
    run = Run([mx.gpu(i) for i in range(devices)], "adam", options).train([1])
    before = counts["waits"]
    run.train(SLOPES, clip)
    assert counts["waits"] == before
    assert (run.scaler.skipped_steps, run.trainer.optimizer.num_update) == (3, 9)
    assert counts["waits"] > before
