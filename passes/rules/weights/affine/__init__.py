"""Folding `x * scale + shift` into the constants that can absorb it."""
