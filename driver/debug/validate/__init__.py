"""Checking each rewrite by itself."""
