"""The engine that applies rules."""
