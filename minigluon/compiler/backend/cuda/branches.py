"""Spreading a plan's tasks over several streams, so that a CUDA graph can run them side by side.

A task waits for each earlier one that writes what it touches, or touches what it writes. For the
two directions of an LSTM that is too short to batch:

    task                 branch    waits for
    0  forward product   0
    1  reverse product   1
    2  forward loop      0
    3  reverse loop      1
    4  join the two      1         task 2
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigluon.compiler.backend.cuda.steps import Leaf
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan, Repeat


class Placement(NamedTuple):
    branch: int
    waits: list[int]  # For these tasks of other branches.


def written_by(step: Leaf | Repeat) -> set[int]:
    """Return the buffers that a step writes."""
    if isinstance(step, LibraryCall):
        return {step.result.buffer}
    if isinstance(step, Kernel):
        return step.written
    return {binding.pointer.buffer for binding in step.bindings[step.body.inputs :]}


def place(plan: Plan, steps: Sequence[Leaf | Repeat], branches: int) -> list[Placement]:
    """Give each step to one of so many `branches`. Inputs and results must lie apart."""
    external = plan.inputs + len(plan.results)
    starts = np.array(plan.temporaries, np.int64)
    ends = starts + np.array(plan.sizes, np.int64)

    def sharing_memory(buffers: set[int]) -> list[int]:
        found = set(buffers)
        for number in (buffer - external for buffer in buffers if buffer >= external):
            overlaps = (starts < ends[number]) & (starts[number] < ends)
            found.update((np.flatnonzero(overlaps) + external).tolist())
        return list(found)

    # For each buffer and branch, the last step that wrote it, and the last that touched it.
    last_write, last_touch = np.full((2, external + len(starts), branches), -1)
    # For each step and branch, the last step that is sure to have ended before it starts.
    ended = np.full((len(steps) + 1, branches), -1)
    tails, placements = [-1] * branches, []
    for position, step in enumerate(steps):
        touched, written = {pointer.buffer for pointer in step.pointers}, written_by(step)
        needs = np.maximum(
            last_write[sharing_memory(touched)].max(0, initial=-1),
            last_touch[sharing_memory(written)].max(0, initial=-1),
        )
        # Follow the latest step that this one needs, if nothing else has; or take the idlest one.
        branch = int(needs.argmax())
        if needs[branch] != tails[branch]:
            branch = tails.index(min(tails))
        ended[position] = ended[tails[branch]]
        waits = [int(need) for other, need in enumerate(needs) if need > ended[position, other]]
        for need in waits:
            ended[position] = np.maximum(ended[position], ended[need])
        ended[position, branch] = tails[branch] = position
        last_touch[list(touched), branch] = last_write[list(written), branch] = position
        placements.append(Placement(branch, waits))
    return placements
