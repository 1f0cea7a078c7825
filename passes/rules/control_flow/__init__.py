"""The `control-flow` pass."""
