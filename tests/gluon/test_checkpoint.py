import random
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
from safety_tools import bits, network, trained

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.distributed import ShardSampler
from minigluon.gluon.data import ArrayDataset, BatchSampler, DataLoader, Sampler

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
    with pytest.raises(MXNetError, match="a Block, Trainer, Sampler"):
        gluon.Checkpoint(net.collect_params())


def test_parameters_in_lists_and_dicts_come_back(tmp_path):
    def listing(value):
        net = gluon.Block()
        net.scales = [gluon.Parameter("scale", shape=1), gluon.Parameter("never_initialized")]
        net.heads = {"a": gluon.nn.Dense(1, use_bias=False, in_units=1)}
        for part in (net.scales[0], net.heads["a"]):
            part.initialize(mx.init.Constant(value))
        return net

    gluon.Checkpoint(listing(7)).save(tmp_path / "run")
    gluon.Checkpoint(net := listing(1)).load(tmp_path / "run")
    assert [x.data().asscalar() for x in (net.scales[0], net.heads["a"].weight)] == [7, 7]

    gluon.Checkpoint(gluon.Block()).save(tmp_path / "without")
    with pytest.warns(UserWarning, match="nothing for these"):
        gluon.Checkpoint(net).load(tmp_path / "without")


class Wandering(Sampler):
    """A user's sampler, with each kind of state."""

    def __init__(self):
        self.passes, self.order, self.weights, self.data = 0, [0, 1, 2], np.ones(3, "u2"), object()
        self.dice = np.random.default_rng()
        self.old_dice, self.coin = np.random.RandomState(), random.Random()

    def __iter__(self):
        self.passes += 1
        self.weights[0] += 1
        for generator in (self.dice, self.old_dice, self.coin):
            generator.shuffle(self.order)
        return iter([*self.order, self.passes, int(self.weights[0])])


def one_pass(source):
    if isinstance(source, mx.io.DataIter):
        source.reset()
        return [batch.data[0].asnumpy().tolist() for batch in source]
    return [np.asarray(batch).tolist() for batch in source]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ShardSampler(12, num_parts=2, part_index=1),
        lambda: BatchSampler(Wandering(), 3, "rollover"),
        lambda: DataLoader(ArrayDataset(DATA), 5, shuffle=True, last_batch="rollover"),
        lambda: mx.io.NDArrayIter(DATA, None, 5, shuffle=True, last_batch_handle="roll_over"),
    ],
)
def test_a_resumed_sampler_makes_the_passes_that_were_due(make, tmp_path):
    first, second = make(), make()
    one_pass(first), one_pass(first)
    gluon.Checkpoint(first).save(tmp_path / "run")
    due = [one_pass(first) for _ in range(3)]
    gluon.Checkpoint(second).load(tmp_path / "run")
    assert [one_pass(second) for _ in range(3)] == due
    with pytest.raises(MXNetError, match=r"but \['Wandering'\] were given"):
        gluon.Checkpoint(Wandering()).load(tmp_path / "run")


def test_a_samplers_sets_queues_counters_and_arrays_come_back(tmp_path):
    first, second = Sampler(), Sampler()
    plain = {"seen": {1, 2}, "recent": deque([3], maxlen=2), "counts": Counter(a=4)}
    vars(first).update(plain, losses=nd.array([5, 6]), best=mx.np.array(7))
    second.counts = Counter(b=1)
    gluon.Checkpoint(first).save(tmp_path / "run")
    gluon.Checkpoint(second).load(tmp_path / "run")
    assert repr(vars(second)) == repr({"counts": None} | vars(first))


def test_a_generator_that_a_sampler_shares_goes_on_for_all_who_hold_it(tmp_path):
    sampler = Wandering()
    generators = sampler.dice, sampler.old_dice, sampler.coin
    gluon.Checkpoint(sampler).save(tmp_path / "run")
    due = [generator.random() for generator in generators]
    gluon.Checkpoint(sampler).load(tmp_path / "run")
    assert [generator.random() for generator in generators] == due


def test_a_rank_takes_only_what_all_share_from_another_ranks_file(tmp_path, monkeypatch):
    first, second = (ShardSampler(4, False, num_parts=2, part_index=rank) for rank in (0, 1))
    first.epoch = 3
    gluon.Checkpoint(BatchSampler(first, 2)).save(tmp_path / "shared")
    gluon.Checkpoint(Wandering()).save(tmp_path / "own")
    monkeypatch.setattr("minigluon.gluon.checkpoint._rank", lambda: 1)
    gluon.Checkpoint(BatchSampler(second, 2)).load(tmp_path / "shared")
    assert (second.epoch, list(second)) == (3, [1, 3])
    with pytest.raises(MXNetError, match="another rank saved the order"):
        gluon.Checkpoint(Wandering()).load(tmp_path / "own")


def test_a_changed_value_is_noticed(tmp_path):
    gluon.Checkpoint().save(path := tmp_path / "run", best=nd.array([3.5]))
    path.write_bytes(path.read_bytes().replace(np.float32(3.5).tobytes(), np.float32(3).tobytes()))
    with pytest.raises(MXNetError, match="checksum"):
        gluon.Checkpoint().load(path)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_still_loads_and_a_later_one_is_refused(version, tmp_path):
    """A sample is one step of SGD from a weight of 1 with a gradient of 2, under the seeds 7."""
    net = gluon.nn.Dense(1, use_bias=False)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.5})
    sampler = ShardSampler(2, num_parts=1, part_index=0)
    checkpoint = gluon.Checkpoint(net, trainer, sampler)
    assert checkpoint.load(SAMPLE.with_stem(f"version_{version}")) == {"epoch": 1}
    assert sampler.epoch == {1: 0, 2: 1}[version]  # Version 1 holds no samplers.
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
