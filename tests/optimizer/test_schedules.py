import pytest

from minigluon.base import MXNetError
from minigluon.lr_scheduler import (
    CosineScheduler,
    FactorScheduler,
    MultiFactorScheduler,
    PolyScheduler,
)

WARMUP = {"base_lr": 1, "warmup_steps": 3, "warmup_begin_lr": 0.25}


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (FactorScheduler(2, 0.5, 0.2, 1), [1, 1, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2]),
        (FactorScheduler(4, 0.5, **WARMUP), [0.5, 0.75, 1, 1, 0.5]),
        (FactorScheduler(4, 0.5, warmup_mode="constant", **WARMUP), [0.25, 0.25, 1, 1, 0.5]),
        (MultiFactorScheduler([2, 5], 0.5, 1), [1, 1, 0.5, 0.5, 0.5, 0.25, 0.25]),
        (PolyScheduler(5, final_lr=0.2, **WARMUP), [0.5, 0.75, 1, 0.4, 0.2, 0.2]),
        (CosineScheduler(6, final_lr=0.2, **WARMUP), [0.5, 0.75, 1, 0.8, 0.4, 0.2, 0.2]),
    ],
)
def test_the_rate_depends_on_the_count_alone(schedule, rates):
    updates = range(1, len(rates) + 1)
    assert [schedule(update) for update in reversed(updates)] == pytest.approx(rates[::-1])
    assert [schedule(update) for update in updates] == pytest.approx(rates)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FactorScheduler(0), "FactorScheduler: step .* got 0"),
        (lambda: FactorScheduler(1, 2), "factor"),
        (lambda: MultiFactorScheduler([3, 2]), "must increase"),
        (lambda: MultiFactorScheduler(3), "must be a list"),
        (lambda: PolyScheduler(0), "max_update"),
        (lambda: CosineScheduler(9, warmup_begin_lr=1), "warmup_begin_lr"),
        (lambda: CosineScheduler(9, warmup_mode="steep"), "'linear', 'constant'"),
    ],
)
def test_wrong_settings_are_named(make, message):
    with pytest.raises(MXNetError, match=message) as caught:
        make()
    assert isinstance(caught.value, ValueError)
