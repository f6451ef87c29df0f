"""Running Python code on symbols once, and replaying its graph after that."""
