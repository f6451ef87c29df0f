"""The report of `mx.explain`: the steps that a program runs as, in words and as a picture."""
