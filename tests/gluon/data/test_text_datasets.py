"""Vocabularies, embeddings and WikiText. Literal results are those of MXNet 1.9.1."""

import functools
import hashlib
import http.server
import threading
import zipfile

import pytest

from minigluon import MXNetError, nd
from minigluon.contrib import text
from minigluon.gluon.contrib.data import IntervalSampler
from minigluon.gluon.contrib.data.text import WikiText2

COUNTS = text.utils.count_tokens_from_str("a b b\nc c c z z")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves one archive of WikiText on loopback, and gives its SHA-1."""
    archive = tmp_path / "site/gluon/dataset/wikitext-2/wikitext-2-v1.zip"
    archive.parent.mkdir(parents=True)
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("wikitext-2/wiki.train.tokens", " \n = A b = \n \n b c <unk> d\n e\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("minigluon.gluon.downloading._PAUSE_SECONDS", 0)
        yield hashlib.sha1(archive.read_bytes()).hexdigest()
        server.shutdown()


def test_wikitext_is_downloaded_and_cut_into_samples(mirror, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(WikiText2, "_SHA1", mirror)
    dataset = WikiText2(tmp_path / "wiki", seq_len=5)
    assert "Downloading wikitext-2-v1.zip" in capsys.readouterr().err
    assert dataset.vocabulary.idx_to_token == ["<unk>", "<eos>", "=", "b", "A", "c", "d", "e"]
    assert [x.asnumpy().tolist() for x in dataset[1]] == [[3, 5, 0, 6, 1], [5, 0, 6, 1, 7]]
    assert len(dataset) == 2
    with pytest.raises(MXNetError, match=r"wiki\.test\.tokens.*delete the file"):
        WikiText2(tmp_path / "wiki", "test")


def test_an_archive_with_the_wrong_hash_is_not_kept(mirror, tmp_path):
    with pytest.raises(MXNetError, match=r"its sha1 is .* copy it to .*wikitext-2-v1\.zip"):
        WikiText2(tmp_path / "wiki")
    assert not list((tmp_path / "wiki").iterdir())


def test_an_interval_sampler_without_rollover_knows_its_length():
    sampler = IntervalSampler(7, 3, rollover=False)
    assert (list(sampler), len(sampler)) == ([0, 3, 6], 3)


def test_a_vocabulary_ranks_and_limits_its_tokens():
    assert text.vocab.Vocabulary(COUNTS, 2, 1, "?", ["p"]).idx_to_token == ["?", "p", "c", "b"]
    assert text.vocab.Vocabulary(COUNTS, None, 2, "b").to_tokens([0, 1, 2]) == ["b", "c", "z"]
    with pytest.raises(ValueError, match="from 0 to 0, got 1"):
        text.vocab.Vocabulary().to_tokens(1)


def test_embeddings_are_read_joined_and_updated(tmp_path):
    (tmp_path / "fasttext").mkdir()
    (tmp_path / "fasttext/a.vec").write_text("2 2\nb 3 4 \nq 1 1 \n", "utf-8-sig")
    (tmp_path / "b.txt").write_text("a 1 2\nb 3 4\n<unk> 5 6\n")
    fast = text.embedding.create("FastText", pretrained_file_name="a.vec", embedding_root=tmp_path)
    custom = text.embedding.CustomEmbedding(tmp_path / "b.txt")
    both = text.embedding.CompositeEmbedding(text.vocab.Vocabulary(COUNTS), [custom, fast])
    both.update_token_vectors("z", nd.ones(4))
    found = both.get_vecs_by_tokens(["B", "c", "z"], lower_case_backup=True)
    assert found.asnumpy().tolist() == [[3, 4, 3, 4], [5, 6, 0, 0], [1, 1, 1, 1]]


@pytest.mark.parametrize("header", ["", "2 1\n", "\n2 1\n"])
def test_vectors_of_one_number_keep_their_first_word(tmp_path, header):
    (tmp_path / "scores.txt").write_text(header + "good 1\nbad -1\n")
    scores = text.embedding.CustomEmbedding(tmp_path / "scores.txt")
    assert scores.idx_to_token == ["<unk>", "good", "bad"]
    assert scores.idx_to_vec.asnumpy().tolist() == [[0], [1], [-1]]


def test_a_short_vector_is_named(tmp_path):
    (tmp_path / "glove").mkdir()
    (tmp_path / "glove/glove.6B.50d.txt").write_text("a 1 2\nb 3\n")
    with pytest.raises(MXNetError, match=r"50d\.txt, line 2: has 1 numbers, where 2 are due"):
        text.embedding.GloVe("glove.6B.50d.txt", tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"3 2\na 1 2\nb 3 4\n", "line 1: promises 3 vectors, but the file has 2"),
        (b"3 2\n", "line 1: promises 3 vectors, but the file has 0"),
        (b"1 3\na 1 2\n", "line 1: promises vectors of 3 numbers, but one has 2"),
        (b"a 1\nb 3 4\n", "line 2: has 2 numbers, where 1 are due"),
        (b"a 1 2\nn\xe9 3 4\n", "line 2: the file is not text in UTF-8. Pass its own as encoding="),
    ],
)
def test_vectors_that_are_cut_or_in_another_encoding_are_refused(tmp_path, contents, message):
    (tmp_path / "a.vec").write_bytes(contents)
    with pytest.raises(MXNetError, match=message):
        text.embedding.CustomEmbedding(tmp_path / "a.vec")


@pytest.mark.parametrize(("saved", "given"), [("cp1252", "cp1252"), ("utf-16", "utf8")])
def test_tokens_are_read_in_their_encoding(tmp_path, saved, given):
    (tmp_path / "a.txt").write_text("né 3 4\n", saved)
    vectors = text.embedding.CustomEmbedding(tmp_path / "a.txt", encoding=given)
    assert vectors.get_vecs_by_tokens("né").asnumpy().tolist() == [3, 4]


def test_a_first_token_that_is_a_number_is_no_header(tmp_path):
    (tmp_path / "a.txt").write_text("1990 5\n1991 6\n")
    assert text.embedding.CustomEmbedding(tmp_path / "a.txt").idx_to_token[1:] == ["1990", "1991"]
