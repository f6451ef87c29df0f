"""From a graph to something that runs: planning, caching, and looking inside."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("Feature", "Features", "feature_list"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from minigluon.runtime import features

    return getattr(features, name)
