import os
import pickle
import random
import struct

import numpy as np
import pytest

from minigluon import MXNetError, recordio
from minigluon.formats import record_file
from minigluon.gluon.data import DataLoader, RecordFileDataset
from minigluon.gluon.data.vision import ImageRecordDataset
from minigluon.recordio import MXIndexedRecordIO, MXRecordIO

MAGIC = struct.pack("<I", 0xCED7230A)
RECORDS = [b"abcde", b"", MAGIC + b"1234" + MAGIC + b"x" + MAGIC, b"z"]
# MXNet 1.9.1 wrote these, for the keys 0, 2, 4 and 6.
FROM_MXNET = bytes.fromhex(
    "0a23d7ce0500000061626364650000000a23d7ce000000000a23d7ce000000200a23d7ce04000040"
    "313233340a23d7ce05000060780a23d7ce0000000a23d7ce010000007a000000"
)
INDEX_FROM_MXNET = b"0\t0\n2\t16\n4\t24\n6\t60\n"


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "a.rec").write_bytes(FROM_MXNET)
    (tmp_path / "a.idx").write_bytes(INDEX_FROM_MXNET)
    return tmp_path / "a.idx", tmp_path / "a.rec"


def everything(path):
    with MXRecordIO(path, "r") as reader:
        return list(iter(reader.read, None))


def test_files_have_the_bytes_of_mxnets(tmp_path):
    with MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        for number, record in enumerate(RECORDS):
            writer.write_idx(2 * number, record)
    assert (tmp_path / "a.rec").read_bytes() == FROM_MXNET
    assert (tmp_path / "a.idx").read_bytes() == INDEX_FROM_MXNET


def test_mxnets_files_are_read_in_order_and_by_key(stored):
    assert everything(stored[1]) == RECORDS
    reader = MXIndexedRecordIO(*stored, "r")
    assert reader.keys == [0, 2, 4, 6]
    assert (reader.read_idx(4), reader.read(), reader.read()) == (RECORDS[2], b"z", None)
    reader.seek(0)
    assert reader.read() == b"abcde"
    with pytest.raises(KeyError, match="no key 1"):
        reader.read_idx(1)


def test_a_reader_is_pickled_and_a_writer_is_not(stored, tmp_path):
    copy = pickle.loads(pickle.dumps(MXIndexedRecordIO(*stored, "r")))
    assert (copy.read(), copy.read_idx(6)) == (b"abcde", b"z")
    with pytest.raises(MXNetError, match="would empty it"):
        pickle.dumps(MXRecordIO(tmp_path / "b.rec", "w"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_neither_moves_a_reader_nor_writes(stored, tmp_path):
    reader, writer = MXRecordIO(stored[1], "r"), MXRecordIO(tmp_path / "b.rec", "w")
    writer.write(b"once")
    if not (child := os.fork()):
        try:
            reader.read(), writer.write(b"twice")
        except MXNetError:
            writer.close()
            os._exit(7)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert (reader.read(), everything(tmp_path / "b.rec")) == (b"abcde", [b"once"])


def test_a_file_cut_inside_a_record_is_refused(stored):
    starts = record_file.read_index(stored[0]).values()
    for length in set(range(len(FROM_MXNET))) - set(starts):
        stored[1].write_bytes(FROM_MXNET[:length])
        with pytest.raises(MXNetError, match=r"a\.rec.*cut short"):
            everything(stored[1])


def test_headers_that_lie_are_refused(stored):
    stored[1].write_bytes(MAGIC + struct.pack("<I", 2**29 - 1) + bytes(8))
    with pytest.raises(MXNetError, match="claims 536870911 bytes"):
        everything(stored[1])
    with pytest.raises(MXNetError, match="claims 4294967295 labels"):
        recordio.unpack(struct.pack("<IfQQ", 2**32 - 1, 0, 0, 0))


@pytest.mark.parametrize("position", [-4, 3, len(FROM_MXNET), 10**30])
def test_an_index_that_lies_is_refused(stored, position):
    stored[0].write_text(f"0\t{position}\n")
    with pytest.raises(MXNetError, match=r"the record at byte .* is damaged"):
        MXIndexedRecordIO(*stored, "r").read_idx(0)


def test_damaged_records_give_an_image_or_a_clear_error(album):
    path, dice = album.records(lambda i: [i, i]), random.Random(0)
    whole, refused = path.read_bytes(), 0
    for _ in range(150):
        damaged = bytearray(whole)
        for _ in range(3):
            damaged[dice.randrange(120)] = dice.choice([0, 127, 255, dice.randrange(256)])
        path.write_bytes(damaged)
        try:
            assert ImageRecordDataset(path)[0][0].ndim == 3
        except MXNetError as error:
            refused += "album.rec" in str(error)
    assert refused > 100


def test_headers_and_images_are_packed():
    assert recordio.unpack(recordio.pack((9, 1.5, 2, 3), b"x")) == ((0, 1.5, 2, 3), b"x")
    image = np.arange(24, dtype="uint8").reshape(2, 4, 3)
    header, same = recordio.unpack_img(recordio.pack_img((0, [1, 2], 0, 0), image, 9, ".PNG"))
    assert (header.flag, header.label.tolist(), same.tolist()) == (2, [1, 2], image.tolist())
    assert recordio.unpack_img(recordio.pack_img((0, 0, 0, 0), image[..., 0]))[1].shape == (2, 4)


def test_packed_images_are_in_opencvs_order(tmp_path):
    blue = np.full((2, 2, 3), (255, 0, 0))
    with MXRecordIO(tmp_path / "a.rec", "w") as writer:
        writer.write(recordio.pack_img((0, 0, 0, 0), blue, img_fmt=".png"))
    assert ImageRecordDataset(tmp_path / "a.rec")[0][0].asnumpy()[0, 0].tolist() == [0, 0, 255]


@pytest.mark.parametrize("mode", [{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}])
def test_record_datasets_serve_workers(album, mode):
    dataset = pickle.loads(pickle.dumps(ImageRecordDataset(album.records())))
    for i, (images, labels) in enumerate(DataLoader(dataset, 1, **mode)):
        assert (images[0].asnumpy().tolist(), labels.asscalar()) == (album.images[i].tolist(), i)
    assert i == 6


def test_a_dataset_needs_no_index(stored):
    stored[0].unlink()
    assert list(RecordFileDataset(stored[1])) == RECORDS


@pytest.mark.parametrize("ending", [".png", ".tif"])
def test_a_depth_map_keeps_its_sixteen_bits(ending):
    depths = np.array([[0, 255], [256, 65535]], np.uint16)
    record = recordio.pack_img((0, 0, 0, 0), depths, img_fmt=ending)
    found = recordio.unpack_img(record)[1]
    assert (found.dtype, found.tolist()) == (np.uint16, depths.tolist())
    assert recordio.unpack_img(record, 0)[1].tolist() == [[0, 0], [1, 255]]
    with pytest.raises(MXNetError, match="only grey images keep 16 bits"):
        recordio.pack_img((0, 0, 0, 0), np.dstack([depths] * 3), img_fmt=ending)


@pytest.mark.parametrize(
    "index, records",
    [("no/a.idx", "a.rec"), ("a.idx", "no/a.rec"), ("b.idx", "no/a.rec"), ("a.rec", "a.rec")],
)
def test_a_writer_that_cannot_start_changes_no_file(tmp_path, index, records):
    with MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        writer.write_idx(0, b"kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(MXNetError, match="cannot"):
        MXIndexedRecordIO(tmp_path / index, tmp_path / records, "w")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
