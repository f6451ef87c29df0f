"""The cuts that the segmenter recorded, by the positions of a plan's steps."""

from __future__ import annotations

from typing import NamedTuple

from minigluon.compiler.fuse.edges import ALIASES
from minigluon.compiler.fuse.plan import Plan, Repeat
from minigluon.compiler.ir import Value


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
            written.update(dict.fromkeys(group.nodes, positions[id(leaves[-1])]))
    return [sorted(cuts) for cuts in found]
