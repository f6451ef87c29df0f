"""Training in 16 bits: scaled losses, skipped steps and master weights."""

import copy

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon import nn
from minigluon.support import config

pytestmark = pytest.mark.usefixtures("on_reference")


class Line:
    """Two weights that start at zero. `backward(slopes)` gives them those gradients, scaled."""

    def __init__(self, optimizer="sgd", ctx=None, settings=None, **options):
        self.weight = gluon.Parameter("weight", shape=(2,), **options)
        self.weight.initialize("zeros", ctx)
        self.trainer = gluon.Trainer([self.weight], optimizer, settings or {"learning_rate": 1})
        self.scaler = amp.init_trainer(self.trainer)

    def backward(self, *slopes):
        with autograd.record():
            losses = [
                (w * nd.array(slope, w.context, w.dtype)).sum()
                for w, slope in zip(self.weight.list_data(), slopes)
            ]
            with amp.scale_loss(losses, self.trainer) as scaled:
                autograd.backward(scaled)

    def step(self, *slopes):
        self.backward(*slopes)
        self.trainer.step(1)
        return self.values()

    def values(self):
        return [x for array in self.weight.list_data() for x in array.asnumpy().tolist()]


def test_a_step_divides_by_the_scale_and_the_batch_size():
    line = Line(settings={"learning_rate": 1, "rescale_grad": 0.5})
    line.backward([8, -16])
    assert line.weight.grad().asnumpy().tolist() == [8 * 2**16, -16 * 2**16]
    line.trainer.step(4)
    assert line.values() == [-1, 2]


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("flaw", [np.inf, np.nan])
def test_an_overflowed_step_leaves_no_trace_but_a_halved_scale(flaw, backend):
    with config.override(backend=backend):
        hit, spared = Line("adam"), Line("adam")
        assert hit.step([1, 2]) == spared.step([1, 2])
        assert hit.step([1, flaw]) == spared.values()
        assert hit.step([-3, 1]) == spared.step([-3, 1])
    assert (hit.scaler.loss_scale, hit.scaler.skipped_steps) == (2**15, 1)
    assert hit.trainer.optimizer.num_update == 2


def test_a_skipped_step_uses_up_its_gradients():
    line = Line()
    line.step([np.inf, 0])
    with pytest.raises(UserWarning, match="has not been updated"):
        line.trainer.step(1)


def test_an_overflow_on_one_context_stops_all():
    line = Line(ctx=[mx.cpu(0), mx.cpu(1)])
    assert line.step([1, 1], [1, np.inf]) == [0, 0, 0, 0]
    line.backward([1, 1], [1, 2])
    line.trainer.allreduce_grads()
    amp.unscale(line.trainer)
    line.trainer.update(1)
    assert line.values() == [-2, -3, -2, -3]


def test_the_scale_doubles_after_a_run_of_good_steps():
    line, scales = Line(), []
    line.scaler.growth_interval = 2
    for slope in (1, np.inf, 1, 1, 1, 1):
        line.step([slope, 0])
        scales.append(line.scaler.loss_scale / 2**15)
    assert scales == [2, 1, 1, 2, 2, 4]
    assert line.values() == [-5, 0]


def test_gradients_that_never_recover_bring_a_warning():
    line = Line()
    with pytest.warns(UserWarning, match="not finite even at"):
        for _ in range(30):
            line.step([np.nan, 0])
    assert line.scaler.loss_scale > 0


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_unscaled_gradients_can_be_clipped_and_are_not_divided_twice(dtype, backend):
    with config.override(backend=backend):
        line = Line(dtype=dtype)
        line.scaler.loss_scale = 2**15
        line.backward([0.375, 0.5])
        amp.unscale(line.trainer)
        amp.unscale(line.trainer)
    assert gluon.utils.clip_global_norm([line.weight.grad()], 0.3125) == 0.625
    line.trainer.step(1)
    assert line.values() == pytest.approx([-0.1875, -0.25])


def test_accumulated_gradients_share_one_scale():
    line = Line(grad_req="add")
    line.backward([1, 2])
    line.backward([10, 20])
    amp.unscale(line.trainer)
    with pytest.raises(mx.MXNetError, match="scaled gradients to unscaled"):
        line.backward([100, 200])
    line.trainer.step(1)
    line.weight.zero_grad()
    assert line.step([1, 1]) == [-12, -23]


def test_a_loss_can_be_scaled_outside_recording_or_not_at_all():
    line = Line()
    with autograd.record():
        loss = line.weight.data().sum()
    with amp.scale_loss(loss, line.trainer) as scaled:
        scaled.backward()
    line.trainer.step(1)
    with autograd.record():
        loss = line.weight.data().sum()
    loss.backward()
    line.trainer.step(1)
    assert line.values() == [-2, -2]


def test_a_trainer_keeps_its_scaler_when_copied_or_set_up_again():
    line = Line()
    line.step([np.inf, 0])
    assert amp.init_trainer(line.trainer) is line.scaler
    assert amp.init_trainer(copy.deepcopy(line.trainer)).loss_scale == 2**15


def test_misuse_is_named():
    line = Line()
    with pytest.raises(mx.MXNetError, match="init_trainer"):
        amp.unscale(gluon.Trainer([line.weight], "sgd"))
    with pytest.raises(mx.MXNetError, match=r"gluon\.Trainer"):
        amp.init_trainer(mx.optimizer.SGD())
    with pytest.raises(mx.MXNetError, match="loss must be"), amp.scale_loss(1.0, line.trainer):
        pass


def test_scaling_saves_gradients_that_float16_would_lose():
    def weight_after_a_step(scale):
        layer = nn.Dense(1, use_bias=False, in_units=1)
        layer.initialize("zeros")
        trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1})
        amp.init_trainer(trainer).loss_scale = scale
        with (
            autograd.record(),
            amp.scale_loss(layer(nd.ones((1, 1))).sum() * 1e-8, trainer) as loss,
        ):
            loss.backward()
        trainer.step(1)
        return layer.weight.data().asscalar()

    amp.init()
    assert weight_after_a_step(1) == 0
    assert weight_after_a_step(2**16) == pytest.approx(-1e-8, rel=1e-3)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lamb"])
def test_master_weights_gather_steps_that_float16_cannot_hold(optimizer):
    def weight_after_small_steps(multi_precision):
        settings = {"learning_rate": 1e-4, "multi_precision": multi_precision}
        line = Line(optimizer, settings=settings, dtype="float16")
        line.weight.set_data([1, 1])
        line.scaler.loss_scale = 1024
        return [line.step([1, 1]) for _ in range(20)][-1][0]

    assert weight_after_small_steps(False) == 1
    assert weight_after_small_steps(True) == pytest.approx(0.998, abs=3e-4)


@pytest.mark.parametrize("way", ["float16", "bfloat16", "cast"])
def test_sixteen_bit_training_follows_float32(way):
    x = nd.random.normal(shape=(32, 4))
    y = x[:, 0] * x[:, 1] > 0

    def losses(cast):
        mx.random.seed(1)
        net = nn.HybridSequential()
        net.add(nn.Dense(32, in_units=4), nn.BatchNorm(in_channels=32), nn.GELU())
        net.add(nn.Dense(2, in_units=32))
        net.initialize(mx.init.Xavier())
        net.cast(cast)
        net.hybridize()
        settings = {"learning_rate": 0.3, "momentum": 0.5, "multi_precision": True}
        trainer, seen = gluon.Trainer(net.collect_params(), "sgd", settings), []
        scaler = amp.init_trainer(trainer)
        while len(seen) < 30 + scaler.skipped_steps:
            with autograd.record():
                loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(x.astype(cast)), y)
                with amp.scale_loss(loss, trainer) as scaled:
                    scaled.backward()
            trainer.step(len(x))
            seen.append(loss.astype("float32").mean().asscalar())
        return seen[0], seen[-1]

    first, last = losses("float32")
    if way != "cast":
        amp.init(way)
    low = losses("float16" if way == "cast" else "float32")
    assert last < first / 3
    assert low == pytest.approx((first, last), rel=0.03) and low != (first, last)


@pytest.mark.parametrize("scaler_first", [True, False])
def test_saved_states_hold_the_scale_and_its_progress(scaler_first, tmp_path):
    line = Line()
    line.scaler.growth_interval = 2
    line.step([np.inf, 0])
    line.step([1, 1])
    line.trainer.save_states(tmp_path / "states")

    line.trainer = gluon.Trainer([line.weight], "sgd")
    if scaler_first:
        amp.init_trainer(line.trainer)
    line.trainer.load_states(tmp_path / "states")
    scaler = amp.init_trainer(line.trainer)
    assert (scaler.loss_scale, scaler.skipped_steps) == (2**15, 1)
    assert line.step([1, 1]) == [-2, -2]
    assert scaler.loss_scale == 2**16


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("layer", [nn.BatchNorm, nn.BatchNormReLU, gluon.contrib.nn.SyncBatchNorm])
@pytest.mark.parametrize("flaw", [np.inf, np.nan, 3e38])  # The last overflows the variance alone.
def test_a_channel_that_overflowed_keeps_its_running_statistics(flaw, layer, hybrid):
    norm = layer(in_channels=2, momentum=0.5)
    norm.initialize()
    norm.hybridize(hybrid)
    with autograd.record():
        norm(nd.array([[flaw, 2], [1, 6]]))
    assert norm.running_mean.data().asnumpy().tolist() == [0, 2]
    assert norm.running_var.data().asnumpy().tolist() == [1, 2.5]


def test_the_mean_activation_of_the_sparseness_penalty_outlasts_an_overflow():
    average = nd.zeros(2)
    with autograd.record():
        nd.IdentityAttachKLSparseReg(nd.array([[np.inf, 1]]), average, momentum=0.5)
    assert average.asnumpy().tolist() == [0, 0.5]
