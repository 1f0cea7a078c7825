"""Seeing what optimization did, and checking it."""
