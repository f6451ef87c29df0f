"""Readers and writers of files. They know NumPy arrays, and nothing of ours above them."""
