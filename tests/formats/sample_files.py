"""A sample file for each of the smaller readers, and what reads it to the end."""

import dataclasses
import io
import json
import os
import random
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import minigluon as mx
from minigluon import gluon, nd, recordio
from minigluon.contrib.text.embedding import CustomEmbedding
from minigluon.gluon.contrib.data.text import WikiText2
from minigluon.gluon.model_zoo import bert

PIECES = [
    *(bytes([byte]) for byte in b'\0\1\x7f\x80\xff",;:\t\n\r#-.e0 {}[]'),
    *(b"", b"9" * 12, b"9" * 5000, b"nan", b"inf", b"1e99", b"\xff\xfe", b"\xff\xff\xff\x7f"),
]
BOXES = [2, 5, 0, 0.1, 0.1, 0.9, 0.9]  # A header, and one object.
SHAPE = (3, 4, 4)


def picture(kind="PNG"):
    pixels = np.arange(108, dtype="uint8").reshape(6, 6, 3)
    Image.fromarray(pixels).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def album(label):
    with recordio.MXIndexedRecordIO("album.idx", "album.rec", "w") as writer:
        for key in range(2):
            writer.write_idx(key, recordio.pack((0, label, key, 0), picture()))
    Path("a.png").write_bytes(picture())
    labels = "\t".join(map(str, np.ravel(label)))
    Path("album.lst").write_text(f"0\t{labels}\ta.png\n1\t{labels}\ta.png\n")


def batches(kind, label=1, **options):
    album(label)
    return lambda: list(kind(batch_size=1, data_shape=SHAPE, **options))


def rows(kind, **options):
    return lambda: list(kind(batch_size=1, data_shape=(2,), **options))


def written(name, content, read):
    Path(name).write_bytes(content)
    return read


def safetensors():
    nd.save("a.safetensors", {"a": nd.ones((2, 3)), "b": nd.ones(1, dtype="int64")})
    return lambda: nd.load("a.safetensors")


def zipped(name, method):
    with zipfile.ZipFile(name, "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("wiki.train.tokens"), "a b c\n" * 9, method)


def wikitext(method):
    def read():
        Path("wiki.train.tokens").unlink(missing_ok=True)
        return WikiText2(".", seq_len=2)

    zipped("wikitext-2-v1.zip", method)
    return read


def zip_data():
    def read():
        with mock.patch("minigluon.test_utils.datasets.download", return_value="data.zip"):
            mx.test_utils.get_zip_data("unpacked", "", "absent")

    zipped("data.zip", zipfile.ZIP_DEFLATED)
    return read


def bert_folder():
    config = bert.BERTConfig(5, 2, 1, 1, 2, 4)
    (model := bert.BERTModel(config)).initialize()
    layout = bert.config.layout_of("bert")
    weights = {layout.name_of(path): x.data() for path, x in model.params_by_path().items()}
    nd.save("model.safetensors", weights)
    Path("config.json").write_text(json.dumps(dataclasses.asdict(config)))
    return lambda: bert.BERTModel.from_pretrained(".")


def tokenizer():
    Path("vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncat\n##s\n")
    Path("tokenizer_config.json").write_text('{"do_lower_case": true, "strip_accents": null}')
    return lambda: bert.BERTTokenizer.from_pretrained(".")(["cats and dogs"])


def mean_image():
    nd.save("mean.nd", {"mean_img": nd.ones(SHAPE)})
    return batches(mx.io.ImageRecordIter, path_imgrec="album.rec", mean_img="mean.nd")


def indexed_dataset():
    album(1)
    return lambda: list(gluon.data.vision.ImageRecordDataset("album.rec"))


def graph():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=2, pad=(1, 1), name="c")
    x.reshape((0, -1)).tile((1, 2)).save("graph.json")
    return lambda: mx.sym.load("graph.json").infer_shape(data=(1, *SHAPE))


RECORDS, LISTED = {"path_imgrec": "album.rec"}, {"path_imglist": "album.lst", "path_root": "."}
INDEXED = RECORDS | {"path_imgidx": "album.idx"}
VECTORS = "2 2\ncat 1.5 -2\ndog 3e-1 4\n"

# A name ends in the file to damage. Its function writes that file, and returns the reader.
CASES = {
    "load a.safetensors": safetensors,
    "load graph.json": graph,
    "dataset album.idx": indexed_dataset,
    "dataset album.rec": indexed_dataset,
    "ImageIter album.idx": lambda: batches(mx.image.ImageIter, **INDEXED),
    "ImageIter album.lst": lambda: batches(mx.image.ImageIter, **LISTED),
    "ImageDetIter album.lst": lambda: batches(mx.image.ImageDetIter, BOXES, **LISTED),
    "ImageDetIter album.rec": lambda: batches(mx.image.ImageDetIter, BOXES, **RECORDS),
    "ImageRecordIter album.idx": lambda: batches(mx.io.ImageRecordIter, **INDEXED),
    "ImageRecordIter album.rec": lambda: batches(mx.io.ImageRecordIter, **RECORDS),
    "ImageRecordIter mean.nd": mean_image,
    "ImageDetRecordIter album.rec": lambda: batches(mx.io.ImageDetRecordIter, BOXES, **RECORDS),
    "CSVIter a.csv": lambda: written(
        "a.csv", b"x,y\n1,2.5\n3,4\n", rows(mx.io.CSVIter, data_csv="a.csv")
    ),
    "LibSVMIter a.svm": lambda: written(
        "a.svm", b"1 0:1 1:5\n0 1:2\n", rows(mx.io.LibSVMIter, data_libsvm="a.svm")
    ),
    "embedding a.vec": lambda: written("a.vec", VECTORS.encode(), lambda: CustomEmbedding("a.vec")),
    "wide embedding a.vec": lambda: written(
        "a.vec", VECTORS.encode("utf-16"), lambda: CustomEmbedding("a.vec", encoding="utf-16")
    ),
    "text wiki.train.tokens": lambda: written(
        "wiki.train.tokens", b"a b <unk>\n = c =\n", lambda: WikiText2(".", seq_len=2)
    ),
    "deflated wikitext-2-v1.zip": lambda: wikitext(zipfile.ZIP_DEFLATED),
    "bzip2 wikitext-2-v1.zip": lambda: wikitext(zipfile.ZIP_BZIP2),
    "get_zip_data data.zip": zip_data,
    "BERT config.json": bert_folder,
    "tokenizer vocab.txt": tokenizer,
    "tokenizer tokenizer_config.json": tokenizer,
    "imread a.jpg": lambda: written("a.jpg", picture("JPEG"), lambda: mx.image.imread("a.jpg")),
    "imread a.bmp": lambda: written("a.bmp", picture("BMP"), lambda: mx.image.imread("a.bmp")),
}


def damaged(whole, dice):
    data = bytearray(whole)
    for _ in range(dice.choice([1, 1, 2, 3])):
        at, piece = dice.randrange(len(data) + 1), dice.choice([*PIECES, dice.randbytes(1)])
        data[at : at + dice.choice([0, 1, len(piece), len(piece)])] = piece
    return data[: dice.randrange(len(data) + 1)] if dice.random() < 0.1 else data


def outcome(read):
    try:
        read()
    except Exception as error:
        ours = isinstance(error, mx.MXNetError) and not isinstance(error, MemoryError)
        return "refused" if ours else f"{error!r:.150}"
    return "read"


def fuzz(root, rounds):
    """Print each case that fails otherwise than by our error, or that refuses nothing."""
    warnings.simplefilter("ignore")
    for number, (case, prepare) in enumerate(CASES.items()):
        (folder := Path(root, str(number))).mkdir()
        os.chdir(folder)
        read, path, dice = prepare(), Path(case.split()[-1]), random.Random(0)
        read()
        whole, outcomes = path.read_bytes(), set()
        for content in (b"\0garbage", *(damaged(whole, dice) for _ in range(rounds))):
            path.write_bytes(content)
            outcomes.add(outcome(read))
        if outcomes - {"read"} != {"refused"}:
            print(case, sorted(outcomes - {"read", "refused"})[:6])
    print("done")
