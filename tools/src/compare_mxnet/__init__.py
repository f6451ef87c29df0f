"""Running the same calls on minigluon and on real MXNet, and judging where they differ."""
