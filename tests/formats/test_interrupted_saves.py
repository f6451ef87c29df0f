import contextlib
import errno
import itertools
import os
import resource
from types import SimpleNamespace

import pytest
from safety_tools import bits, bound, graph, trained

import minigluon as mx
from minigluon import MXNetError, gluon, nd, recordio
from minigluon.gluon.contrib.estimator import CheckpointHandler
from minigluon.support import atomic


def export(path, units):
    net, _ = trained(units)
    net.hybridize()
    net(nd.ones((1, 2)))
    net.export(path)


def buckets(path, units):
    def sym_gen(key):
        return graph(units), ["data"], ["softmax_label"]

    bound(mx.mod.BucketingModule(sym_gen, 1)).save_checkpoint(path, 1)


def estimator(path, units):
    net, trainer = trained(units)
    CheckpointHandler(path.parent).epoch_end(SimpleNamespace(net=net, trainer=trainer))


SAVES = {
    "nd.save": lambda path, n: nd.save(path, nd.ones(n)),
    "npx.save": lambda path, n: mx.npx.save(path, mx.np.ones(n)),
    "symbol": lambda path, n: graph(n).save(path),
    "parameters": lambda path, n: trained(n)[0].save_parameters(path),
    "parameter dict": lambda path, n: trained(n)[0].collect_params().save(path),
    "block": lambda path, n: trained(n)[0].save(path),
    "trainer": lambda path, n: trained(n)[1].save_states(path),
    "checkpoint": lambda path, n: gluon.Checkpoint(*trained(n)).save(path),
    "model": lambda path, n: mx.model.save_checkpoint(path, 1, graph(n), {"w": nd.ones(n)}, {}),
    "module": lambda path, n: bound(mx.mod.Module(graph(n))).save_checkpoint(path, 1, True),
    "buckets": buckets,
    "export": export,
    "estimator": estimator,
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", SAVES)
def test_a_disk_that_fills_at_any_file_of_a_save_changes_no_file(name, tmp_path, monkeypatch):
    SAVES[name](tmp_path / "m", 2)
    before = contents(tmp_path)
    for room in range(len(before)):
        files = itertools.count()

        def fsync(descriptor, files=files, room=room):
            if next(files) == room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch, pytest.raises(MXNetError, match="No space"):
            patch.setattr(os, "fsync", fsync)
            SAVES[name](tmp_path / "m", 3)
        assert contents(tmp_path) == before
    SAVES[name](tmp_path / "m", 3)
    assert contents(tmp_path) != before and contents(tmp_path).keys() == before.keys()


@contextlib.contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_record_that_does_not_fit_is_taken_back(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    with recordio.MXIndexedRecordIO(*paths, "w") as writer:
        writer.write_idx(0, b"first")
        with pytest.raises(MXNetError, match=r"cannot write .*a\.rec"), files_of_at_most(100):
            writer.write_idx(1, bytes(200))
        assert paths[1].stat().st_size == 16
        writer.write_idx(1, b"second")
    with recordio.MXIndexedRecordIO(*paths, "r") as reader:
        assert [reader.read_idx(key) for key in reader.keys] == [b"first", b"second"]


def test_a_module_lists_every_misfit_and_keeps_its_parameters(tmp_path):
    bound(mx.mod.Module(graph(5))).save_params(tmp_path / "m")
    module = bound(mx.mod.Module(graph(2)))
    before = module.get_params()[0]["f_weight"].asnumpy().tolist()
    with pytest.raises(MXNetError) as caught:
        module.load_params(tmp_path / "m")
    for words in ("f_weight", "(2, 3), got (5, 3)", "f_bias", "(2,), got (5,)"):
        assert words in str(caught.value)
    assert module.get_params()[0]["f_weight"].asnumpy().tolist() == before


def test_a_block_lists_every_misfit_and_keeps_its_parameters(tmp_path):
    trained(5)[0].save(tmp_path / "m")
    net, _ = trained(3)
    before = bits(net)
    with pytest.raises(MXNetError, match=r"(?s)0\.weight.*\(5, 2\).*3\.weight.*\(2, 5\)"):
        net.load(tmp_path / "m")
    assert bits(net) == before


def test_an_estimator_whose_states_are_damaged_keeps_its_parameters(tmp_path):
    estimator(tmp_path / "m", 3)
    next(tmp_path.glob("*.states")).write_bytes(b"cut")
    net, trainer = trained(3)
    before = bits(net)
    loop = SimpleNamespace(net=net, trainer=trainer, max_epoch=5, context=None)
    with pytest.raises(MXNetError, match="damaged"):
        CheckpointHandler(tmp_path, resume_from_checkpoint=True).train_begin(loop)
    assert bits(net) == before


def test_an_error_names_the_users_file_and_not_the_temporary_one(tmp_path):
    path = tmp_path / "absent" / "net.svg"
    with pytest.raises(FileNotFoundError, match=r"absent/net\.svg"), atomic.replacing(path):
        pass
