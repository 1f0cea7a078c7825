"""Replacing the ops that are not allowed in the result."""
