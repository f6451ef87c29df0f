"""Keys in a file for the parameters that are no attribute of a block in the tree.

Such a parameter is only in a block's `params`, or it lies in a list, a tuple or a dict, by itself
or inside a block that was never registered. MXNet saves none of them.

>>> from minigluon.gluon import nn
>>> net = nn.Block()
>>> _ = net.params.get("scale")
>>> net.heads = [nn.Dense(1, use_bias=False)]
>>> list(loose_parameters(net))
['params.scale', 'heads.0.weight']
"""

from __future__ import annotations

from collections.abc import Iterator

from minigluon.gluon.block import Block
from minigluon.gluon.parameter import Parameter
from minigluon.gluon.paths import joined, walk


def loose_parameters(root: Block) -> dict[str, Parameter]:
    """Return each of them once, under a key that does not depend on automatic names."""
    known = set(root._collect_params_with_prefix().values())
    found: dict[str, Parameter] = {}
    for key, parameter in _candidates(root):
        if parameter not in known:
            known.add(parameter)
            found[key] = parameter
    return found


def _candidates(root: Block) -> Iterator[tuple[str, Parameter]]:
    seen = set(map(id, root._walk()))
    trees = [("", root)]
    for path, tree in trees:  # It grows as it is read.
        yield from tree._collect_params_with_prefix(path).items()
        for inner, block in walk(tree):
            start = f"{joined(path, inner)}." if path or inner else ""
            for position, (name, parameter) in enumerate(block.params.items()):
                prefix = block.params.prefix
                if prefix and name.startswith(prefix):
                    yield f"{start}params.{name.removeprefix(prefix)}", parameter
                else:
                    yield f"{start}params.{position}", parameter
            for key, item in block._in_containers():
                if isinstance(item, Parameter):
                    yield start + key, item
                elif id(item) not in seen and root not in item._walk():  # An owner is no part.
                    seen.update(map(id, item._walk()))
                    trees.append((start + key, item))
