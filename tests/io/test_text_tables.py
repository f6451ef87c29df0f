"""CSV, LibSVM, list and IDX files, clean and as people save them."""

import codecs
import random
import struct

import numpy as np
import pytest

from minigluon import MXNetError
from minigluon.formats import samples
from minigluon.image import ImageIter
from minigluon.io import CSVIter, LibSVMIter, MNISTIter

CSV = "1,2.5\n-3,4e2\n"
SVM = "1 0:0.5 2:3\n-1 1:2\n"
LIST = "7\t1\t2.5\ta b.png\n3\t0\t1\tc.png\n"
READERS = {
    CSV: lambda path: samples.read_csv(path, 2, np.dtype("f")).tolist(),
    SVM: lambda path: [np.asarray(part).tolist() for part in samples.read_libsvm([path], 3)[1:]],
    LIST: lambda path: [(k, y.tolist(), n) for k, (y, n) in samples.read_image_list(path).items()],
}
DUE = {
    CSV: [[1, 2.5], [-3, 400]],
    SVM: [[1, -1], [0.5, 3, 2], [0, 2, 1], [0, 2, 3]],
    LIST: [(7, [1, 2.5], "a b.png"), (3, [0, 1], "c.png")],
}
SAVINGS = {
    "clean": str.encode,
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank rows": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "unended": lambda text: text.rstrip().encode(),
    "header": lambda text: ("Données\nx1,x2\n" + text).encode(),
    "digits in names": lambda text: ("area,1stFlrSF\n" + text).encode(),
    "digits in titles": lambda text: ("Sales in 2019\n2020 plan; draft\n" + text).encode(),
    "comment": lambda text: (text + "# 2 rows\n").encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(contents, name="table.txt"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / name

    return save


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("text", READERS, ids=["csv", "libsvm", "list"])
def test_files_read_the_same_however_they_are_saved(saved, text, saving):
    assert READERS[text](saved(SAVINGS[saving](text))) == DUE[text]


@pytest.mark.parametrize(
    ("clean", "text"),
    [
        *((CSV, CSV.replace(",", mark)) for mark in (";", "\t", "|", " ", " , ")),
        (CSV, '"1","2.5",\n,,\n"-3","4e2",\n'),
        (CSV, "2019\nSales,2019\nlow,high\n" + CSV),
        (CSV, "Sales in 2019\n" + CSV.replace(",", " ")),
        (SVM, "+1 qid:4 2:3\t0:.5 # out of order\n-1 1:2\n"),
        (LIST, LIST.replace("\t", ",")),
        (LIST, '"7.0"\t"1"\t"2.5"\t"a b.png"\n3\t0\t1\tc.png'),
    ],
)
def test_other_separators_and_spellings(saved, clean, text):
    assert READERS[clean](saved(text)) == DUE[clean]


@pytest.mark.parametrize(
    ("clean", "text", "message"),
    [
        (CSV, "1,2\n\n3\n", "line 3: has 1 numbers; the shape needs 2"),
        (CSV, "1,2\n,4\n", "line 2: field 1 is ''"),
        (CSV, "1,5;2,5\n1;2\n", "line 1: field 1 is '1,5'.*decimal point"),
        (CSV, "1,2\nx,y\n", "line 2: field 1 is 'x'"),
        (CSV, "1,2\n#DIV/0!,4\n", "line 2: field 1 is '#DIV/0!'"),
        (CSV, "NA,#N/A\n1,2\n", "line 1: field 1 is 'NA'"),
        (CSV, "a,b\n", "holds no row of numbers"),
        (CSV, "1,2\n3;4\n", "line 2: field 1 is '3;4'"),
        (CSV, "1\n3,4\n", "line 1: has 1 numbers"),
        (CSV, "1,2,checked\n3,4\n", "line 1: field 3 is 'checked'"),
        (CSV, "a,1,2\nb,3,4\n", "line 1: field 1 is 'a'"),
        (CSV, "1,2kg\n3,4\n", "line 1: field 2 is '2kg'.*header=True"),
        (CSV, "?,?\n3,4\n", "line 1: field 1 is '\\?'"),
        (CSV, "size,kind\n1,cat\n2,dog\n", "line 2: field 2 is 'cat'"),
        (CSV, "0,1\n2,3\n4,5.5\n", "line 1: these may be the column numbers.*header=True"),
        pytest.param(CSV, b"1,2\n" * 5000 + b"\xe9", "line 5001: .* not text in UTF-8", id="late"),
        (SVM, "cat 0:1\n1 0:1\n", "line 1: field 1 is 'cat'"),
        (LIST, "1\t0\tcafé.png\n".encode("cp1252"), "line 1: the file is not text in UTF-8"),
        (LIST, "1\tcat\ta.png\n2\t0\tb.png\n", "line 1: field 2 is 'cat'"),
        (SVM, "1 3:1\n", "line 1: has the index 3; .* from 0 to 2"),
        (SVM, "1 0:1\n1 1:1 1:2\n", "line 2: has the index 1 twice"),
        (SVM, "1 0:1 2:", "line 1: expected index:value, got '2:'"),
        (LIST, LIST + LIST, "line 3: has the key 7"),
        (LIST, "1\ta.png\n", "line 1: expected a key, labels and a file name"),
    ],
)
def test_a_fault_names_the_file_the_line_and_the_cause(saved, clean, text, message):
    with pytest.raises(MXNetError, match=f"table.txt.* {message}"):
        READERS[clean](saved(text))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", READERS, ids=["csv", "libsvm", "list"])
def test_damaged_text_is_read_or_refused_by_name(saved, text):
    dice, refused = random.Random(0), 0
    pieces = [*(bytes([byte]) for byte in b'\0\xff\xfe",;:\t\n\r#-.e '), b"9" * 50, b"nan"]
    for _ in range(300):
        damaged = bytearray(text.encode())
        for _ in range(dice.randint(1, 4)):
            start = dice.randrange(len(damaged) + 1)
            damaged[start : start + dice.randint(0, 2)] = dice.choice(pieces)
        try:
            assert READERS[text](saved(damaged))
        except MXNetError as error:
            assert "table.txt" in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("name", ['"a.png', '"a" b.png', 'a".png', "a, b; c|d.png", "# 1.png"])
def test_a_listed_name_may_hold_any_mark(saved, name):
    entries = samples.read_image_list(saved(f"0\t1\t{name}\n1\t0\t{name}\n"))
    assert [found for _, found in entries.values()] == [name, name]


def test_a_name_in_a_list_of_commas_may_hold_other_separators(saved):
    assert samples.read_image_list(saved("0,1,a;b|c.png\n"))[0][1] == "a;b|c.png"


@pytest.mark.parametrize(
    ("text", "header", "due"),
    [
        ("0,1\n5.5,6\n", True, [[5.5, 6]]),
        ("# x,y\n1,2\n5.5,6\n", True, [[1, 2], [5.5, 6]]),
        ("# x y\n1 2\n5.5 6\n", True, [[1, 2], [5.5, 6]]),
        ("# Sales by year\n2019,2020\n5.5,6\n", True, [[5.5, 6]]),
        ("Sales by year\nid,2019\n5.5,6\n", True, [[5.5, 6]]),
        ("low,high\n5.5,6\n", True, [[5.5, 6]]),
        ("0,1\n5.5,6\n", False, [[0, 1], [5.5, 6]]),
        ("0,1\n5,6\n", None, [[0, 1], [5, 6]]),
    ],
)
def test_header_says_what_the_first_row_is(saved, text, header, due):
    batches = CSVIter(data_csv=saved(text), data_shape=2, batch_size=1, header=header)
    assert [batch.data[0].asnumpy()[0].tolist() for batch in batches] == due


@pytest.mark.parametrize(("header", "message"), [(False, "field 1 is 'a'"), (0, "True, False or")])
def test_a_header_option_that_does_not_fit_is_refused(saved, header, message):
    with pytest.raises(MXNetError, match=message):
        CSVIter(data_csv=saved("a,b\n" + CSV), data_shape=2, batch_size=1, header=header)


def test_with_round_batch_the_next_pass_goes_on_after_the_padding(saved, passes):
    path = saved("0\n1\n2\n3\n4\n")
    options = {"data_csv": path, "data_shape": 1, "label_csv": path, "batch_size": 3}
    first = [([0, 1, 2], 0), ([3, 4, 0], 1)]
    assert passes(CSVIter(**options), 2) == [first, [([1, 2, 3], 0), ([4, 0, 1], 2)]]
    assert passes(CSVIter(**options, round_batch=False), 2) == [first, first]
    assert passes(CSVIter(**options, num_parts=2, part_index=1)) == [[([3, 4, 3], 1)]]


def test_csv_rows_take_their_shape_and_keep_large_integers(saved):
    path = saved(f"{2**62 + 1},2.9\n")
    batches = CSVIter(data_csv=path, data_shape=(2, 1), batch_size=1, dtype="int64")
    assert batches.iter_next()
    assert batches.getdata().asnumpy().tolist() == [[[2**62 + 1], [2]]]
    with pytest.raises(MXNetError, match="line 1: has a number that is too large for int32"):
        CSVIter(data_csv=path, data_shape=2, batch_size=1, dtype="int32")


def test_labels_must_be_as_many_as_the_rows(saved):
    with pytest.raises(MXNetError, match="has 1 labels for 2 samples"):
        CSVIter(data_csv=saved(CSV), data_shape=2, label_csv=saved("1", "y.csv"), batch_size=1)


def test_an_unknown_option_gets_a_warning_at_the_callers_line(saved):
    with pytest.warns(UserWarning, match="no option shufle") as caught:
        CSVIter(data_csv=saved(CSV), data_shape=2, batch_size=1, shufle=True)
    assert caught[0].filename == __file__


def test_libsvm_batches_are_sparse(saved):
    options = {"data_libsvm": saved(SVM), "data_shape": (3,), "batch_size": 3}
    batch, due = LibSVMIter(**options).next(), [[0.5, 0, 3], [0, 2, 0], [0.5, 0, 3]]
    assert (batch.data[0].stype, batch.data[0].asnumpy().tolist()) == ("csr", due)
    assert batch.label[0].asnumpy().tolist() == [1, -1, 1]
    label = LibSVMIter(**options, label_libsvm=saved(SVM), label_shape=3).next().label[0]
    assert (label.stype, label.asnumpy().tolist()) == ("csr", due)


def test_mnist_files_give_every_sample_in_one_order(saved, passes):
    images = saved(struct.pack(">4I", 2051, 7, 1, 2) + bytes(range(0, 224, 16)), "images")
    options = {"image": images, "label": saved(struct.pack(">2I", 2049, 7) + bytes(range(7)))}
    batches = MNISTIter(**options, batch_size=3, shuffle=False, silent=True)
    assert passes(batches, 2) == [[([0, 1, 2], 0), ([3, 4, 5], 0), ([6, 0, 1], 2)]] * 2
    assert batches.next().data[0].asnumpy()[1].tolist() == [[[32 / 256, 48 / 256]]]
    first, second = passes(MNISTIter(**options, batch_size=7, flat=True), 2)
    assert first == second and first[0][0] != sorted(first[0][0]) == list(range(7))


def test_a_list_made_on_windows_finds_its_images(album, saved, passes):
    path = saved(f"1\t5\t{album.folder.name}\\0.png\r\n".encode("utf-16"))
    batches = ImageIter(1, (3, 4, 6), path_imglist=path, path_root=album.folder.parent)
    assert passes(batches) == [[([5], 0)]]
