"""Indexing runs no program, and still its errors have the user's line."""

import pytest

import minigluon as mx


@pytest.mark.parametrize("ones", [mx.nd.ones, mx.np.ones])
@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("indexing", lambda x: x[5]),
        ("indexing", lambda x: x.__setitem__((0, 0, 0), 1)),
        ("assignment", lambda x: x.__setitem__(0, [1, 2])),
        ("copyto", lambda x: x.copyto(x[0])),
    ],
)
def test_the_message_names_the_operation_and_the_line(ones, name, mistake):
    with pytest.raises(mx.MXNetError, match=f"^{name}: ") as caught:
        mistake(ones((2, 3)))
    assert str(caught.value).endswith(f"at {__file__}:{mistake.__code__.co_firstlineno}")
