"""Constant tensors, whose contents are read or computed only when they are needed."""
