"""The BiLSTM-CRF tutorial learns, and its CRF is one."""

import itertools
import re
import runpy
import sys
from pathlib import Path

import numpy as np
from scipy import special
from sequence_tools import assert_close, normal, randomized

from minigluon import nd
from minigluon.support import config

SCRIPT = str(Path(__file__).parents[2] / "tutorials" / "tagger.py")


def test_the_tagger_beats_the_commonest_tag_by_a_wide_margin(monkeypatch, capsys, tmp_path):
    size = ["--epochs", "1", "--words", "12800", "--held-out", "1000", "--hidden", "32"]
    monkeypatch.setattr(sys, "argv", [SCRIPT, *size, "--curves", str(tmp_path / "loss.svg")])
    runpy.run_path(SCRIPT, run_name="__main__")
    figures = map(float, re.findall(r"([\d.]+)% of", capsys.readouterr().out))
    baseline_vowels, baseline_words, vowels, words = figures
    assert vowels > baseline_vowels + 10 and words > baseline_words + 20
    assert "mean of the last 10" in (tmp_path / "loss.svg").read_text()


def test_the_crf_agrees_with_listing_every_tagging():
    crf, scores, lengths = (
        randomized(runpy.run_path(SCRIPT)["CRF"]()),
        normal(0, 4, 3, 4),
        [4, 1, 3],
    )
    tags = np.random.randint(0, 4, (4, 3))
    with config.override(backend="reference"):
        ends = nd.array(lengths, dtype="int32")
        losses = crf(scores, nd.array(tags, dtype="int32"), ends)
        decoded = crf.decode(scores, ends).asnumpy()
    start, end, moves = (p.data().asnumpy() for p in (crf.start, crf.end, crf.moves))
    for row, length in enumerate(lengths):
        own = scores.asnumpy()[:, row]
        totals = {
            path: start[path[0]]
            + own[range(length), path].sum()
            + sum(moves[to, source] for source, to in itertools.pairwise(path))
            + end[path[-1]]
            for path in itertools.product(range(4), repeat=length)
        }
        due = special.logsumexp(list(totals.values())) - totals[tuple(tags[:length, row])]
        assert_close(losses[row], [due])
        assert tuple(decoded[:length, row]) == max(totals, key=totals.get)
