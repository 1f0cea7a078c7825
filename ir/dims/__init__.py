"""Dimensions: ints and symbolic expressions, and what can be proved about them."""
