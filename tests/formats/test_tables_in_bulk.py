"""Plain tables are parsed in bulk, and must give what the reader of single lines does."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from minigluon import MXNetError
from minigluon.formats import plain_numbers, samples, tables

FIELDS = ["7", "+3", "-0", "1e3", "2.5", ".5", "5.", " 4", "nan", "-inf", "1e400", "1e39", "1_0"]
FIELDS += ["16777217.0000000001", "3000000000", "0x1F", "nan(1)", "", "NA", "true", '"2"', "é"]
FEATURES = ["", " 2:1 0:3", "\t1:2 ", " 1:2 1:3", " -1:2", " 9:1", " 1.0:2", " 1:", " 1: 2", " 1"]
FEATURES += [" 1:2:3", " qid:3 1:2", " 1:nan", " +1:+2", " 1:2 # note", "\n\n0", ":2", " 0x1:2"]


@pytest.fixture(params=["numpy", "arrow"], autouse=True)
def parser(request, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 150)
    if request.param == "arrow":
        pytest.importorskip("pyarrow")
        monkeypatch.setattr(plain_numbers, "_ARROW_BLOCK_BYTES", 64)


def outcome(read):
    try:
        return repr([np.asarray(part).tolist() for part in read()])
    except MXNetError as error:
        return str(error)


def check_against_single_lines(read, monkeypatch):
    in_bulk = outcome(read)
    monkeypatch.setattr(tables, "ascii_blocks", lambda *_: int("not in bulk"))
    assert in_bulk == outcome(read)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("field", FIELDS)
def test_an_odd_field_in_a_later_block(tmp_path, monkeypatch, field, dtype):
    rows = [f"{i},{-i}" for i in range(1, 80)]
    rows[40] = f"{field},1"
    (path := tmp_path / "a.csv").write_text("\n".join(["Title", "x,y", *rows]), "utf-8")
    check_against_single_lines(lambda: samples.read_csv(path, 2, np.dtype(dtype)), monkeypatch)


@pytest.mark.parametrize("features", FEATURES)
def test_odd_features_in_a_later_block(tmp_path, monkeypatch, features):
    rows = [f"{i % 3 - 1} {i % 4}:0.5 8:{i}" for i in range(40)]
    rows[20] = f"1{features}"
    (path := tmp_path / "a.svm").write_text("\n".join(rows))
    check_against_single_lines(lambda: samples.read_libsvm([path, path], 9), monkeypatch)


def test_plain_rows_are_not_read_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_numbers", None)
    (path := tmp_path / "a").write_text("x;y\n" + "1.5;2\r\n" * 50)
    assert samples.read_csv(path, 2, np.dtype("f")).tolist() == [[1.5, 2]] * 50
    path.write_text("+1 3:2 1:4 \n-1\n" * 50)
    assert samples.read_libsvm([path], 4).data.tolist() == [4, 2] * 50


def test_memory_follows_the_table_and_not_its_text(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 1 << 14)
    arrow_block = max(plain_numbers._ARROW_BLOCK_BYTES, 1 << 13)  # Tiny ones would take seconds.
    monkeypatch.setattr(plain_numbers, "_ARROW_BLOCK_BYTES", arrow_block)
    (path := tmp_path / "a.csv").write_text("0.123456789012345,0.123456789012345\n" * 50000)
    samples.read_csv(path, 2, np.dtype("f"))  # The imports are not to count.
    tracemalloc.start()
    try:
        table = samples.read_csv(path, 2, np.dtype("f"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * table.nbytes < path.stat().st_size / 2


def test_an_old_arrow_is_left_alone(monkeypatch):
    monkeypatch.setattr(plain_numbers, "optional", lambda _: SimpleNamespace(__version__="14.0.2"))
    table = plain_numbers.matrix(b"1,2\n" * 50, ",", 2, np.dtype("f"))
    assert table.tolist() == [[1, 2]] * 50
