"""The `weights` pass."""
