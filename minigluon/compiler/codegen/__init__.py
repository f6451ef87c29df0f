"""From a kernel description to source text."""
