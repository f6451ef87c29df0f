"""Moving weights between a model and the safetensors files of the hub's libraries."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import FLOATS, MXNetError, Shape
from minigluon.context import current_context
from minigluon.formats import safetensors
from minigluon.gluon.errors import MismatchError
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.parameter import Contexts, Parameter, as_contexts
from minigluon.ndarray.files import opened
from minigluon.support import atomic
from minigluon.support.arguments import refuse

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_BATCH_BYTES = 1 << 20  # Smaller tensors are read together, since each reading parses the header.
_THEIR_WORDS = {"gamma": "weight", "beta": "bias"}


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a family of models stores each parameter.

    `names` maps our path of a layer or a parameter to theirs, with {} for a layer's number. Layers
    that have one name there lie in one tensor, joined along their outputs. A file may leave out
    `base`, with which the names begin. Without it, `ignored` matches the tensors that a model may
    have no use for, and `transposed` the matrices that lie as (inputs, outputs).

    >>> Layout({"layers.{}.norm": "h.{}.ln_1"}).name_of("layers.3.norm.gamma")
    'h.3.ln_1.weight'
    """

    names: Mapping[str, str]
    base: str = ""
    ignored: str = "$"
    transposed: str = "$"

    def name_of(self, path: str) -> str | None:
        """Return their name for a parameter, or None if they have no such parameter."""
        layer, _, word = path.rpartition(".")
        if word in ("weight", "bias", "gamma", "beta", "running_mean", "running_var"):
            ending = f".{_THEIR_WORDS.get(word, word)}"
            return self._named(path) or ((name := self._named(layer)) and name + ending)
        return self._named(path)

    def _named(self, path: str) -> str | None:
        pattern = self.names.get(path) or self.names.get(re.sub(r"\d+", "{}", path))
        return pattern and pattern.format(*re.findall(r"\d+", path))

    def key_of(self, name: str) -> str:
        """Return what the spellings of one tensor's name have in common."""
        layer, dot, word = name.removeprefix(self.base).rpartition(".")
        return layer + dot + _THEIR_WORDS.get(word, word)

    def is_transposed(self, name: str) -> bool:
        return bool(re.match(self.transposed, self.key_of(name)))

    def tensors_of(self, who: str, model: HybridBlock) -> dict[str, dict[str, Parameter]]:
        """Return, for each of their names, the parameters in that tensor by our paths."""
        tensors: dict[str, dict[str, Parameter]] = {}
        for path, parameter in model.params_by_path().items():
            if (name := self.name_of(path)) is None:
                raise MXNetError(
                    f"{who}: the hub's format has no place for {path!r}. Merge LoRA adapters "
                    "first, and save other changes, such as 8-bit weights, with save_parameters."
                )
            tensors.setdefault(name, {})[path] = parameter
        return tensors


class _Tensor(NamedTuple):
    file: Path
    shape: Shape


class StoredWeights:
    """The tensors in a model's safetensors file, or in its shards. Only their headers are read."""

    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        self.tensors: dict[str, _Tensor] = {}
        for file in self._shards():
            for name, shape in safetensors.shapes(files.who, file, files.extra).items():
                if name in self.tensors:
                    raise files.unreadable(file, f"another shard holds {name!r} too")
                self.tensors[name] = _Tensor(file, shape)

    def _shards(self) -> list[Path]:
        files = self._files
        if files.find(_SINGLE) or not files.find(_INDEX):
            return [files.path(_SINGLE)]
        shards = files.settings(_INDEX).get("weight_map")
        if not isinstance(shards, dict) or not all(map(_is_plain_name, shards.values())):
            raise files.unreadable(files.path(_INDEX), "weight_map must name files beside it")
        return [files.path(shard) for shard in sorted(set(shards.values()))]

    def read(self, names: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield tensors, holding few at a time.

        What takes the most beside the model comes first, while memory is free: a batch of small
        tensors, which maps pages all over its file, and then the largest.
        """

        def size(name: str) -> int:
            return 4 * math.prod(self.tensors[name].shape)

        def urgency(name: str) -> tuple[Path, bool, int]:
            return self.tensors[name].file, size(name) < _BATCH_BYTES, size(name)

        waiting = sorted(names, key=urgency)
        while waiting:
            file, batch, total = self.tensors[waiting[-1]].file, set(), 0
            while waiting and total < _BATCH_BYTES and self.tensors[waiting[-1]].file == file:
                total += size(waiting[-1])
                batch.add(waiting.pop())
            arrays = safetensors.read(self._files.who, file, batch.__contains__, self._files.extra)
            while arrays:
                yield arrays.popitem()

    def load_into(
        self,
        model: HybridBlock,
        layout: Layout,
        ctx: Contexts | None,
        keep_dtypes: bool,
        fresh: Collection[Parameter] = (),
    ) -> None:
        """Give a new `model` its values, but for the `fresh` parameters.

        With `keep_dtypes` a parameter takes its tensor's dtype, and else the other way round.
        """
        who = self._files.who
        contexts = as_contexts(who, current_context() if ctx is None else ctx)
        wanted, twins = self._matched(model, layout, fresh)
        # Gradients take no memory until they are written, unless they share huge pages with the
        # weights. So they are all made afterwards.
        requests = {part: part.grad_req for parts in wanted.values() for part in parts}
        for parameter in requests:
            parameter.grad_req = "null"
        for name, array in self.read(wanted):
            if array.dtype not in FLOATS:
                raise MXNetError(f"{who}: {name!r} is {array.dtype}; only floating weights load")
            if name in twins and not np.array_equal(array, next(self.read([twins[name]]))[1]):
                raise MXNetError(
                    f"{who}: {name!r} and {twins[name]!r} differ, though tie_word_embeddings in "
                    "config.json makes them one. Set it to false."
                )
            rows = array.T if layout.is_transposed(name) else array
            for parameter, part in zip(wanted[name], np.split(rows, len(wanted[name]))):
                parameter.shape = part.shape
                if keep_dtypes:
                    parameter.cast(part.dtype)
                parameter._adopt(
                    {place: nd.array(part, place, parameter.dtype) for place in contexts}
                )
            del array, rows, part
        for parameter, request in requests.items():
            parameter.grad_req = request

    def _matched(
        self, model: HybridBlock, layout: Layout, fresh: Collection[Parameter]
    ) -> tuple[dict[str, list[Parameter]], dict[str, str]]:
        """Return each tensor's parameters, and the other name of any that is stored twice."""
        unused = {layout.key_of(name): name for name in self.tensors}
        wanted: dict[str, list[Parameter]] = {}
        sources: dict[Parameter, str] = {}
        missing: dict[Parameter, str] = {}
        twins, faults = {}, []
        for their_name, parts in layout.tensors_of(self._files.who, model).items():
            name = unused.pop(layout.key_of(their_name), None)
            path, first = next(iter(parts.items()))
            if first in fresh:
                continue
            if name is None:
                missing.setdefault(first, f"{their_name} is missing, for {path}")
            elif first in sources:
                twins[sources[first]] = name
            else:
                sources[first], wanted[name] = name, list(parts.values())
                stored = self.tensors[name].shape
                if not _fits(stored[::-1] if layout.is_transposed(name) else stored, wanted[name]):
                    faults.append(
                        f"{name}: saved with shape {stored}, but {path} has {first.shape}"
                    )
        faults += [fault for parameter, fault in missing.items() if parameter not in sources]
        for key, name in unused.items():
            if not re.match(layout.ignored, key):
                faults.append(f"{name} has no place in the model")
        if faults:
            title = f"{self._files.who}: the weights of {self._files.name!r} do not fit its model:"
            more = [f"and {len(faults) - 12} more"] if len(faults) > 12 else []
            raise MismatchError("\n  ".join([title, *faults[:12], *more]))
        return wanted, twins


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name


def _fits(shape: Shape, parts: list[Parameter]) -> bool:
    """Tell whether a tensor of `shape` holds the `parts`, which are alike, one after another."""
    if not shape or 0 in shape or shape[0] % len(parts):
        return False
    return parts[0]._admits((shape[0] // len(parts), *shape[1:]))


class Description(NamedTuple):
    """What a model's folder holds beside the numbers."""

    layout: Layout
    files: dict[str, dict[str, Any]]  # The contents of config.json and the like, by file name.
    shapes: dict[str, Shape]  # Of the parameters that config.json describes, by path.
    ties: dict[str, str]  # For each further path of a shared parameter, its first.

    @classmethod
    def of(
        cls, model: HybridBlock, layout: Layout, files: dict[str, dict[str, Any]]
    ) -> Description:
        """Describe a model that was just built from `files`."""
        parameters = model.params_by_path()
        shapes = {path: parameter.shape or () for path, parameter in parameters.items()}
        return cls(layout, files, shapes, _ties(model))

    def changes_in(self, model: HybridBlock) -> list[str]:
        """Return the paths at which `model` is no longer what config.json describes."""
        parameters = model.params_by_path()
        changed = self.shapes.keys() ^ parameters.keys()
        changed.update(path for path, _ in self.ties.items() ^ _ties(model).items())
        for path in self.shapes.keys() & parameters.keys():
            sizes = itertools.zip_longest(self.shapes[path], parameters[path].shape or ())
            if any(then not in (0, now) for then, now in sizes):  # A 0 is learned later.
                changed.add(path)
        return sorted(changed)


def _ties(model: HybridBlock) -> dict[str, str]:
    firsts: dict[Parameter, str] = {}
    paths = {path: firsts.setdefault(x, path) for path, x in model.params_by_path().items()}
    return {path: first for path, first in paths.items() if path != first}


class HubModel(HybridBlock):
    """A model that can be written in the hub's format."""

    _description: Description | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """The contents of the model's config.json, such as "id2label"."""
        return {} if self._description is None else self._description.files["config.json"]

    def save_pretrained(self, folder: Source) -> None:
        """Write config.json and model.safetensors, for `from_pretrained` here or in transformers.

        If anything fails, no file in `folder` changes.
        """
        who = f"{type(self).__name__}.save_pretrained"
        if not isinstance(folder, str | os.PathLike):
            refuse(who, "folder", "a path", folder)
        if self._description is None:
            raise MXNetError(
                f"{who}: only a model from from_pretrained or from_config has a config"
            )
        layout, files = self._description.layout, self._description.files
        tensors = layout.tensors_of(who, self)
        if changed := self._description.changes_in(self):
            raise MXNetError(
                f"{who}: the model no longer fits its config.json, at {changed!s:.300}. Use "
                "save_parameters. For a new classifier, pass num_classes to from_pretrained."
            )
        arrays, written = {}, set[Parameter]()
        for name, parts in tensors.items():
            if written.isdisjoint(parts.values()):  # A tied weight goes under its first name.
                written.update(parts.values())
                rows = np.concatenate([part._reduce().asnumpy() for part in parts.values()])
                arrays[name] = rows.T if layout.is_transposed(name) else rows
        dtype = max(arrays.values(), key=np.size).dtype.name
        files = files | {"config.json": self.settings | {"dtype": dtype, "torch_dtype": dtype}}
        contents = {name: json.dumps(file, indent=2).encode() for name, file in files.items()}
        contents[_SINGLE] = safetensors.encoded(who, arrays, {"format": "pt"})
        write_folder(who, folder, contents)


def write_folder(who: str, folder: Source, contents: Mapping[str, bytes]) -> None:
    """Write all the files into `folder`, which is made if need be, or none of them."""
    folder = Path(folder).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MXNetError(f"{who}: cannot make the folder {folder}: {error}") from None
    with atomic.together():
        for name, data in contents.items():
            with opened(who, folder / name, write=True) as stream:
                stream.write(data)
