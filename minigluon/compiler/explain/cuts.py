"""The cuts that the segmenter recorded, by the positions of a plan's steps."""

from __future__ import annotations

from typing import NamedTuple

from minigluon.compiler.fuse.edges import ALIASES
from minigluon.compiler.fuse.plan import Kernel, Plan, Repeat
from minigluon.compiler.ir import Value

_EPILOGUE = "this is the epilogue of a matrix product, which as a rule hands its sums over in cache"


class Cut(NamedTuple):
    """A step reads from memory what the earlier step at `position` wrote, for this `reason`."""

    position: int
    reason: str


def cuts_of(plan: Plan) -> list[list[Cut]]:
    """Return the cuts before each of the leaves of `plan`."""
    positions = {id(leaf): position for position, leaf in enumerate(plan.leaves)}
    found: list[set[Cut]] = [set() for _ in positions]
    plans = [plan]
    while plans:
        written: dict[Value, int] = {}  # The last step of each node.
        for group, step in plans.pop().groups.items():
            if isinstance(step, Repeat):
                plans.append(step.body)
            leaves = step.body.leaves if isinstance(step, Repeat) else [step]
            if not leaves:
                continue
            for value, reason in group.cuts.items():
                sources = value.inputs if value.op in ALIASES else [value]
                for source in sources:
                    if source in written:
                        found[positions[id(leaves[0])]].add(Cut(written[source], reason))
            if isinstance(step, Kernel) and step.is_epilogue:
                own, product = found[positions[id(step)]], positions[id(step)] - 1
                own -= {cut for cut in own if cut.position == product}
                own.add(Cut(product, _EPILOGUE))
            written.update(dict.fromkeys(group.nodes, positions[id(leaves[-1])]))
    return [sorted(cuts) for cuts in found]
