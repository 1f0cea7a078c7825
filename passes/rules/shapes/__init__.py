"""The `shapes` pass."""
