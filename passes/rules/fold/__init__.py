"""Constant folding: one rule over a table of kernels."""
