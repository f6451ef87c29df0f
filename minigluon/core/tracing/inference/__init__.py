"""The shapes and dtypes in a graph, from those of a few of its variables."""
