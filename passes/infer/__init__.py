"""Symbolic inference of types, shapes and contents."""
