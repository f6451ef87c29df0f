import random
from pathlib import Path

import numpy as np
import pytest
from safety_tools import bits, network, trained

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon.data import ArrayDataset, DataLoader

SAMPLE = Path(__file__).with_name("version_1.checkpoint")
DATA = np.linspace(-1, 1, 24, dtype="float32").reshape(12, 2) ** 3


class Run:
    """Training that depends on each thing that a checkpoint holds."""

    def __init__(self, seed, hybrid, contexts, workers):
        for generator in (mx.random, np.random, random):
            generator.seed(seed)
        mx.random.seed(seed + 1, contexts[-1])
        self.net, self.contexts = network(), contexts
        self.net.hybridize(hybrid)
        self.net.collect_params().reset_ctx(contexts)
        self.net.collect_params().setattr("grad_req", "add")
        schedule = mx.lr_scheduler.CosineScheduler(12, 0.1, warmup_steps=2)
        self.trainer = gluon.Trainer(self.net.collect_params(), "adam", {"lr_scheduler": schedule})
        amp.init_trainer(self.trainer)
        self.trainer._amp_loss_scaler.growth_interval = 2
        self.loader = DataLoader(ArrayDataset(DATA), 4, shuffle=True, num_workers=workers)
        self.checkpoint, self.batches = gluon.Checkpoint(self.net, self.trainer), 0

    def epoch(self):
        for x in self.loader:
            x = x + random.gauss(0, 1) + np.random.normal()
            with autograd.record():
                losses = [
                    self.net(x.as_in_context(c) * (1 + c.device_id)).square().mean()
                    for c in self.contexts
                ]
                with amp.scale_loss(losses, self.trainer) as scaled:
                    autograd.backward(scaled)
            self.batches += 1
            if self.batches % 2 == 0:  # So that an epoch ends between two steps.
                self.trainer.step(8, ignore_stale_grad=True)
                self.net.collect_params().zero_grad()


@pytest.mark.parametrize("kind", [(True, [mx.cpu()], 0), (False, [mx.cpu(0), mx.cpu(1)], 1)])
def test_a_resumed_run_has_the_bits_of_the_unbroken_one(kind, tmp_path):
    amp.init("float16")
    unbroken = Run(1, *kind)
    for _ in range(5):
        unbroken.epoch()
    first = Run(1, *kind)
    for _ in range(3):
        first.epoch()
    first.checkpoint.save(tmp_path / "run", batches=first.batches)
    second = Run(2, *kind)
    second.batches = second.checkpoint.load(tmp_path / "run")["batches"]
    for _ in range(2):
        second.epoch()
    assert bits(second.net) == bits(unbroken.net) != bits(first.net)
    scalers = [run.trainer._amp_loss_scaler._progress() for run in (second, unbroken)]
    assert scalers[0] == scalers[1]


def test_saving_draws_no_random_number(tmp_path):
    mx.random.seed(0)
    np.random.seed(0)
    expected = nd.random.uniform().asscalar(), np.random.rand()
    mx.random.seed(0)
    np.random.seed(0)
    gluon.Checkpoint().save(tmp_path / "run")
    assert (nd.random.uniform().asscalar(), np.random.rand()) == expected


def test_scalar_sparse_and_unattached_parameters_come_back(tmp_path):
    def block(value):
        made = gluon.Block()
        made.params.get("loose", shape=(2,))
        made.rows = made.params.get(
            "rows", shape=(2, 2), stype="row_sparse", grad_stype="row_sparse"
        )
        with mx.np_shape():
            made.scalar = made.params.get("scalar", shape=())
            made.initialize(mx.init.Constant(value))
        return made

    gluon.Checkpoint(block(3)).save(tmp_path / "run")
    gluon.Checkpoint(other := block(0)).load(tmp_path / "run")
    values = [x._reduce().asnumpy().tolist() for x in other.params.values()]
    assert values == [[3, 3], [[3, 3], [3, 3]], 3]


@pytest.mark.parametrize(
    "parts, words",
    [
        (lambda: trained(4), r"weight has the shape \(4, 2\), its state \(3, 2\)"),
        (lambda: trained(3, "sgd"), "states of Adam, but the optimizer is SGD"),
        (lambda: trained()[:1], r"1 trainer\(s\), but 0"),
        (lambda: (*trained(), trained()[0]), r"(?s)not saved.*1\.0\.weight \(3, 2\)"),
    ],
)
def test_a_misfit_is_named_and_changes_nothing(parts, words, tmp_path):
    gluon.Checkpoint(*trained()).save(tmp_path / "other")
    checkpoint = gluon.Checkpoint(*parts())
    checkpoint.save(tmp_path / "before")
    with pytest.raises(MXNetError, match=words):
        checkpoint.load(tmp_path / "other")
    checkpoint.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_mistakes_are_named(tmp_path):
    net, trainer = trained()
    trainer.save_states(tmp_path / "states")
    with pytest.raises(MXNetError, match=r"no checkpoint\. Read it with load_states"):
        gluon.Checkpoint(net).load(tmp_path / "states")
    with pytest.raises(MXNetError, match=r"Read it with gluon\.Checkpoint"):
        trainer.load_states(SAMPLE)
    with pytest.raises(MXNetError, match="holds a set"):
        gluon.Checkpoint().save(tmp_path / "run", seen={1})
    with pytest.raises(MXNetError, match="a Block or a Trainer"):
        gluon.Checkpoint(net.collect_params())


def test_version_1_still_loads_and_a_later_one_is_refused(tmp_path):
    """The sample is one step of SGD from a weight of 1 with a gradient of 2, under the seeds 7."""
    net = gluon.nn.Dense(1, use_bias=False)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.5})
    checkpoint = gluon.Checkpoint(net, trainer)
    assert checkpoint.load(SAMPLE) == {"epoch": 1}
    assert (net.weight.data().asscalar(), trainer.learning_rate) == (0.5, 0.25)
    assert trainer._updaters[0].states[0].asscalar() == -0.5
    assert np.random.rand() == np.random.RandomState(7).rand()
    assert random.random() == random.Random(7).random()
    drawn = nd.random.uniform().asscalar()
    mx.random.seed(7)
    assert drawn == nd.random.uniform().asscalar()
    (tmp_path / "later").write_bytes(SAMPLE.read_bytes().replace(b'"version": 1', b'"version": 3'))
    with pytest.raises(MXNetError, match=r"version 3.*Upgrade"):
        checkpoint.load(tmp_path / "later")
