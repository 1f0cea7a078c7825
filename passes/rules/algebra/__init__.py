"""The `algebra` pass."""
