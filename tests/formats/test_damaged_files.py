"""Seeded fuzzing of the readers, and their limits. Arrays, graphs and text have their own too."""

import copy
import gzip
import io
import json
import random
import struct
import sys
import tarfile
import zlib

import numpy as np
import pytest
from safety_tools import bits, trained, under_a_cap

from minigluon import MXNetError, gluon, nd
from minigluon.formats import archives, array_file, cifar
from minigluon.formats.idx import read_idx
from minigluon.optimizer import state_format

ROUNDS = 300
ODD = [None, True, -1, 0, 2**70, 1e300, float("nan"), "", "x", [], [[]], {}, {"array": 1},
       {"array": 0}, {"tuple": []}, {"tuple": "ab"}, {"dict": []}, {"dict": [[[], 1]]}]  # fmt: skip


def damaged_bytes(whole, rounds=ROUNDS):
    dice = random.Random(0)
    for _ in range(rounds):
        data, at = bytearray(whole), dice.randrange(len(whole))
        data[at : at + dice.choice([0, 1, 1, 1, 4, len(whole)])] = dice.randbytes(
            dice.choice([0, 1, 1, 4])
        )
        yield bytes(data)


def places(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in list(keys)[:1] if len(keys) > 100 else keys:  # A generator's words are all alike.
        yield tree, key
        yield from places(tree[key])


def damaged_trees(text):
    """Yield valid JSON with one wrong part, which goes deeper into a reader than a wrong byte."""
    dice = random.Random(0)
    for _ in range(ROUNDS):
        tree = json.loads(text)
        holder, key = dice.choice(list(places(tree)))
        if dice.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(dice.choice(ODD))
        yield json.dumps(tree).encode()


def with_table(whole, text):
    """Return the file with another table of contents, and a checksum that is right for it."""
    (_, *arrays), names = array_file.read(io.BytesIO(whole), "")
    array_file.write(stream := io.BytesIO(), [np.frombuffer(text, np.uint8), *arrays], names)
    body = stream.getvalue()[:-8]
    return body + b"%08x" % zlib.crc32(body)


def refusals(path, versions, load, state=lambda: None):
    """Count the refusals. Each must be our error, name the file and leave `state` as it was."""
    count, before = 0, state()
    for content in versions:
        path.write_bytes(content)
        try:
            load(path)
        except MXNetError as error:
            assert path.stem in str(error) and state() == before
            count += 1
        else:
            before = state()
    return count


@pytest.mark.parametrize("kind", ["states", "checkpoint"])
def test_states_and_checkpoints(kind, tmp_path):
    net, trainer = trained()
    checkpoint, path = gluon.Checkpoint(net, trainer), tmp_path / "saved"
    save, load = (
        (trainer.save_states, trainer.load_states)
        if kind == "states"
        else (checkpoint.save, checkpoint.load)
    )
    save(path)
    whole = path.read_bytes()
    table = array_file.read(io.BytesIO(whole), "")[0][0].tobytes()
    versions = [*damaged_bytes(whole, 100), *(with_table(whole, x) for x in damaged_trees(table))]

    def state():
        return bits(net), trainer._updaters[0].get_states(True), np.random.get_state()[1].tobytes()

    assert refusals(path, versions, load, state) > ROUNDS / 3


def test_any_changed_byte_of_saved_states_is_noticed():
    state_format.write(stream := io.BytesIO(), {"rate": 0.5, "mean": nd.ones(2)})
    whole = stream.getvalue()
    assert state_format.read(stream, "states")["rate"] == 0.5
    versions = [
        whole[:at] + bytes([byte ^ bits]) + whole[at + 1 :]
        for at, byte in enumerate(whole)
        for bits in (1, 3, 32)  # These also make version 2 a 1, and a digit upper case.
    ]
    for version in versions:
        with pytest.raises(MXNetError):
            state_format.read(io.BytesIO(version), "states")


def test_a_tree_of_blocks(tmp_path):
    net, _ = trained()
    net.save(tmp_path / "m")
    whole = (path := tmp_path / "m-model.json").read_bytes()
    versions = [*damaged_bytes(whole), *damaged_trees(whole), b"[" * 10**5, whole + b" " * 2**24]
    assert refusals(path, versions, lambda _: net.load(tmp_path / "m"), lambda: bits(net)) > ROUNDS
    with pytest.raises(MXNetError, match="limit of 16 MiB"):
        net.load(tmp_path / "m")


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, mtime=0)])
def test_idx(pack, tmp_path):
    whole = pack(struct.pack(">4I", 0x803, 2, 2, 2) + bytes(range(8)))
    assert (
        refusals(tmp_path / "images", damaged_bytes(whole), lambda x: read_idx(x, 3)) > ROUNDS / 2
    )


def test_cifar_and_its_archive(tmp_path):
    batch = bytes(3073)
    assert refusals(tmp_path / "batch", damaged_bytes(batch), lambda x: cifar.read_cifar(x, [10]))
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("cifar/batch")).size = len(batch)
        archive.addfile(member, io.BytesIO(batch))
    whole = stream.getvalue()[:4096]
    versions = [
        *damaged_bytes(gzip.compress(whole, mtime=0), 100),
        *map(gzip.compress, damaged_bytes(whole, 100)),
    ]
    assert (
        refusals(tmp_path / "archive", versions, lambda x: archives.unpack_tar(x, ["batch"])) > 80
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "batch"]


def test_states_past_the_limits_are_neither_written_nor_read(tmp_path, monkeypatch):
    checkpoint, path, deep = gluon.Checkpoint(), tmp_path / "run", json.loads("[" * 40 + "]" * 40)
    with pytest.raises(MXNetError, match="limit of 32"):
        checkpoint.save(path, deep=deep)
    checkpoint.save(path)
    nested = json.dumps({"version": 1, "content": deep}).encode()
    (tmp_path / "deep").write_bytes(with_table(path.read_bytes(), nested))
    with pytest.raises(MXNetError, match="limit of 32"):
        checkpoint.load(tmp_path / "deep")
    monkeypatch.setattr(state_format, "MOST_BYTES", 1000)
    for call, words in ((checkpoint.load, "past the limit"), (checkpoint.save, "plain values")):
        with pytest.raises(MXNetError, match=words):
            call(path)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS holds only on Linux")
def test_lying_headers_are_refused_under_a_cap_on_memory(tmp_path):
    def arrays(*fields):
        return struct.pack("<3QIi", 0x112, 0, 1, 0xF993FAC9, *fields[:1]) + b"".join(fields[1:])

    vector, matrix = struct.pack("<Iq", 1, 2**32), struct.pack("<I2q", 2, 2**32, 4)
    on_cpu = struct.pack("<3i", 1, 0, 0)
    files = {
        "dense": arrays(0, vector, on_cpu),
        "sparse": arrays(1, matrix, matrix, on_cpu, struct.pack("<i", 6), vector),
        "count": struct.pack("<3Q", 0x112, 0, 2**40),
        "pickle": b"\x80\x04\x8e" + struct.pack("<Q", 2**33) + b"x.",
        "record": struct.pack("<2I", 0xCED7230A, 2**29 - 4),
        "idx": gzip.compress(struct.pack(">4I", 0x803, 2**10, 2**10, 2**10))
        + gzip.compress(bytes(2**20)) * 200,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for name in ("graph", "m-model.json"):
        with open(tmp_path / name, "wb") as stream:
            stream.truncate(2**31)
    code = """
        import os
        os.chdir(sys.argv[1])
        load_states = gluon.Trainer([], "sgd").load_states
        for load, name in [
            (nd.load, "dense"), (nd.load, "sparse"), (nd.load, "count"), (load_states, "dense"),
            (load_states, "pickle"), (gluon.Checkpoint().load, "dense"), (sym.load, "graph"),
            (gluon.Block().load, "m"), (lambda x: idx.read_idx(x, 3), "idx"),
            (lambda x: recordio.MXRecordIO(x, "r").read(), "record"),
        ]:
            try:
                load(name)
            except mx.MXNetError as error:
                print(type(error).__name__)
    """
    assert under_a_cap(code, tmp_path) == ["MXNetError"] * 10


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS holds only on Linux")
def test_running_out_of_memory_on_numpy_is_our_error(tmp_path):
    with open(tmp_path / "large", "wb") as stream:
        stream.write(struct.pack("<3QIiIq3i", 0x112, 0, 1, 0xF993FAC9, 0, 1, 2**28, 1, 0, 0))
        stream.truncate(stream.tell() + 2**30 + 8)
    code = """
        import numpy as np
        wide = nd.from_numpy(np.broadcast_to(np.float32(1), (2**32,)))
        for call in (lambda: nd.ones(2**32), wide.exp, wide.asnumpy, lambda: nd.load(sys.argv[1])):
            try:
                call()
            except mx.MXNetError as error:
                print(type(error).__name__)
        print(nd.ones(2).sum().asscalar())
    """
    assert under_a_cap(code, tmp_path / "large") == [*["OutOfMemoryError"] * 4, "2.0"]
