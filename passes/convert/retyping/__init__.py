"""Changing the element type in which a model computes. The policy of float16 has its own folder."""
