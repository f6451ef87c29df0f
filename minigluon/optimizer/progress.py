"""`Progress`: the counts of one run of an optimizer, which may serve several runs."""

from __future__ import annotations

import copy
from typing import Any

from minigluon.optimizer.optimizer import Optimizer


class Progress:
    """What an optimizer knows of one `Updater`'s weights: their counts, and their multipliers.

    Weight number 0 of one trainer is not that of another, and Adam corrects each state by its own
    age. Optimizers read all this from their own attributes, so runs take turns there.

    A new run has no counts, since it has no states. Its schedule starts where the optimizer stands.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._parked: dict[str, Any] = {}  # Its attributes, while another run has its turn.
        if optimizer._progress is None:
            names = (*optimizer._run_numbers, "idx2name")
            optimizer._before_any_run = {x: copy.copy(getattr(optimizer, x)) for x in names}
        else:
            counts: dict[Any, int] = {}
            self._parked = copy.deepcopy(optimizer._before_any_run) | {
                "num_update": optimizer.num_update,
                "_schedule_lead": optimizer.num_update - optimizer.begin_num_update,
                "_index_update_count": counts,
                "_all_index_update_counts": {0: counts},
                "param_dict": optimizer.param_dict,
            }
        self.take_turn(optimizer)

    def take_turn(self, optimizer: Optimizer) -> None:
        """Make the attributes of `optimizer` those of this run."""
        other = optimizer._progress
        if other is self:
            return
        if other is not None:
            other._parked = {name: getattr(optimizer, name) for name in self._parked}
        for name, value in self._parked.items():
            setattr(optimizer, name, value)
        optimizer._progress, self._parked = self, {}
