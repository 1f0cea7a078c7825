"""Choosing rules by timing their results on this machine."""
