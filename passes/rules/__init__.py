"""Simplifying rules, by family."""
