"""From a graph to something that runs: planning, caching, and looking inside."""

from typing import Any

__all__ = ["Feature", "Features", "feature_list"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from minigluon.runtime import features

    return getattr(features, name)
