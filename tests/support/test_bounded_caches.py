"""The caches on call paths hold only so much, and drop what was used longest ago."""

import copy
import itertools

from minigluon import autograd, nd
from minigluon.core.internals import place_of
from minigluon.support.cache import LeastRecentlyUsed


def test_weighed_entries_count_by_their_size():
    cache = LeastRecentlyUsed(4, len)
    cache.put("a", [1, 2])
    cache.put("b", [3])
    assert cache.get("a") == [1, 2]
    cache.put("c", [4, 5])
    assert [cache.get(key) for key in "abc"] == [[1, 2], None, [4, 5]]


def test_a_copy_is_empty_and_shares_nothing():
    cache = LeastRecentlyUsed(8)
    cache.put("a", 1)
    twin = copy.deepcopy(cache)
    twin.put("b", 2)
    assert [twin.get("a"), twin.get("b"), cache.get("b")] == [None, 2, None]


def test_a_program_keeps_a_bounded_number_of_derivatives():
    for wanted in itertools.islice(itertools.product([True, False], repeat=7), 70):
        terms = [nd.ones(2) for _ in wanted]
        for term in itertools.compress(terms, wanted):
            term.attach_grad()
        with autograd.record():
            total = nd.add_n(*terms)
    derivatives = place_of(total).entry.program.derivatives
    assert derivatives._load() == derivatives.limit < 70
