"""The operators that few models use. `OPERATORS` loads every module here at its first miss."""
