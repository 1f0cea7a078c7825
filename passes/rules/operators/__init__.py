"""The `operators` pass."""
