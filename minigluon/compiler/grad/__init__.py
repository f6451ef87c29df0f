"""Reverse-mode differentiation of primitive graphs."""
