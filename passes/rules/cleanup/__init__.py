"""The `cleanup` pass."""
