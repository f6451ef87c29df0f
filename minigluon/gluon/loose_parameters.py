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
from typing import Any

from minigluon.gluon import block as blocks
from minigluon.gluon.parameter import Parameter


def loose_parameters(root: blocks.Block) -> dict[str, Parameter]:
    """Return each of them once, under a key that does not depend on automatic names."""
    known = set(root._collect_params_with_prefix().values())
    found: dict[str, Parameter] = {}
    for key, parameter in _candidates(root):
        if parameter not in known:
            known.add(parameter)
            found[key] = parameter
    return found


def _candidates(root: blocks.Block) -> Iterator[tuple[str, Parameter]]:
    seen = set(map(id, root._walk()))
    trees = [("", root)]
    for path, tree in trees:  # It grows as it is read.
        yield from tree._collect_params_with_prefix(path).items()
        for start, block in _blocks_by_path(tree, f"{path}." if path else ""):
            for position, (name, parameter) in enumerate(block.params.items()):
                prefix = block.params.prefix
                short = (
                    name.removeprefix(prefix) if prefix and name.startswith(prefix) else position
                )
                yield f"{start}params.{short}", parameter
            for key, item in _in_containers(block):
                if isinstance(item, Parameter):
                    yield start + key, item
                elif id(item) not in seen and root not in item._walk():  # An owner is no part.
                    seen.update(map(id, item._walk()))
                    trees.append((start + key, item))


def _blocks_by_path(tree: blocks.Block, start: str) -> list[tuple[str, blocks.Block]]:
    """Return each block of a tree once, with what goes before the names of its attributes."""
    found, seen = [(start, tree)], {id(tree)}
    for start, block in found:  # It grows as it is read.
        for name, child in block._children.items():
            if id(child) not in seen:
                seen.add(id(child))
                found.append((start if block._is_wrapper else f"{start}{name}.", child))
    return found


def _in_containers(block: blocks.Block) -> Iterator[tuple[str, Any]]:
    """Yield the path and the block or parameter of each that lies in a container of `block`."""
    containers = (list, tuple, dict)
    waiting = [(name, x) for name, x in vars(block).items() if isinstance(x, containers)]
    seen = {id(block._children), id(block._reg_params)}
    for path, container in waiting:  # It grows as it is read.
        if id(container) in seen:
            continue
        seen.add(id(container))
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(item, blocks.Block | Parameter):
                yield f"{path}.{key}", item
            elif isinstance(item, containers):
                waiting.append((f"{path}.{key}", item))
