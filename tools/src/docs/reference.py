"""The API reference, as Markdown. It reads live objects, since operators have no `def` to parse."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import minigluon
from minigluon.support.cache import cached_property

# Under `mx`. A function or class is described in the first of these that has it.
MODULES = """
    mx nd nd.random nd.linalg nd.image nd.contrib nd.sparse autograd random context
    gluon gluon.nn gluon.rnn gluon.loss gluon.utils gluon.data gluon.data.vision
    gluon.data.vision.transforms gluon.lora gluon.model_zoo gluon.model_zoo.vision
    gluon.model_zoo.bert gluon.contrib.nn
    gluon.contrib.cnn gluon.contrib.rnn gluon.contrib.data gluon.contrib.estimator
    init optimizer lr_scheduler metric contrib.amp distributed kv
    np np.linalg np.random npx io image recordio onnx operator rtc profiler
    sym sym.contrib executor mod model rnn callback monitor viz name util engine error log
    test_utils
""".split()  # noqa: SIM905
_CODE = re.compile(r"(`[^`]*`)")
_MARKUP = re.compile(r"([*_<\[\]\\])")


def pages() -> dict[str, str]:
    """Return the page of each module in `MODULES`."""
    described: dict[int, str] = {}
    return {name: "\n\n".join(_page(name, described)) + "\n" for name in MODULES}


def _page(path: str, described: dict[int, str]) -> Iterator[str]:
    parts = [] if path == "mx" else path.split(".")
    module = functools.reduce(getattr, parts, minigluon)
    yield f"# `{'.'.join(['mx', *parts])}`"
    yield _prose(module.__doc__)
    elsewhere = []
    for name in sorted(set(module.__all__), key=lambda name: (name.lower(), name)):
        member = getattr(module, name)
        if name.startswith("_") or isinstance(member, ModuleType) or not callable(member):
            continue
        if id(member) in described:
            elsewhere.append(f"[`{name}`]({described[id(member)]})")
        elif path.startswith("sym") and _is_operator(member):
            continue
        elif _is_ours(member):
            described[id(member)] = f"{path}.md#{name}"
            yield from _entry("##", name, member)
            if inspect.isclass(member):
                yield from _members(name, member)
    if elsewhere:
        yield "## Other names"
        yield ", ".join(elsewhere)


def _is_ours(member: Any) -> bool:
    return getattr(member, "__module__", "").startswith("minigluon")


def _is_operator(member: Any) -> bool:
    """Tell whether a function of `sym` is one that `nd` describes."""
    twins = (
        getattr(space, member.__name__, None) for space in (minigluon.nd, minigluon.nd.contrib)
    )
    return any(twin is not None and twin.__doc__ == member.__doc__ for twin in twins)


def _members(owner: str, cls: type) -> Iterator[str]:
    """Describe what `cls` adds, with what it inherits from bases that have no entry."""
    own = [base for base in cls.__mro__ if _is_ours(base)]
    public = [base for base in own[1:] if base in _public_classes()]
    if public:
        yield f"It also has the methods of `{public[0].__name__}`."
    hidden = [base for base in own if not any(issubclass(shown, base) for shown in public)]
    for name in sorted({name for base in hidden for name in vars(base) if name[0] != "_"}):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property | cached_property):
            yield from _entry("###", f"{owner}.{name}", member)
        elif inspect.isroutine(method := getattr(cls, name, None)) and method.__doc__:
            yield from _entry("###", f"{owner}.{name}", method)


@functools.cache
def _public_classes() -> set[type]:
    modules = [functools.reduce(getattr, path.split("."), minigluon) for path in MODULES[1:]]
    members = (getattr(module, name) for module in modules for name in module.__all__)
    return set(filter(inspect.isclass, members))


def _entry(level: str, name: str, member: Any) -> Iterator[str]:
    yield f"{level} `{name}` {{#{name}}}"
    if callable(member):
        yield f"`{name}{_signature(member)}`"
    yield _prose(inspect.getdoc(member))


def _signature(function: Any) -> str:
    try:
        signature = inspect.signature(function)
    except ValueError:  # An exception class has none.
        return "(...)"
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    text = str(inspect.Signature(parameters))
    text = re.sub(r"<[\w.]*?(\w+) object at \w+>", r"\1(...)", text)
    return re.sub(r"<(?:class '|function )([\w.]+)[^>]*>", r"\1", text)


def _prose(docstring: str | None) -> str:
    """Return a docstring as Markdown. Examples become code, and `a * b * c` stays a product."""
    paragraphs = inspect.cleandoc(docstring or "").split("\n\n")
    return "\n\n".join(itertools.chain.from_iterable(map(_paragraph, paragraphs)))


def _paragraph(text: str) -> Iterator[str]:
    words, prompt, example = text.partition(">>> ")
    if text.startswith("    "):
        yield text
        return
    pieces = _CODE.split(words)
    pieces[::2] = [_MARKUP.sub(r"\\\1", piece).replace(r"\<", "&lt;") for piece in pieces[::2]]
    yield "".join(pieces)
    if prompt:
        yield f"```\n{prompt}{example}\n```"
