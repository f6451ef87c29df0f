"""Formulas on images. The operators, `mx.image` and the transforms all run these."""
