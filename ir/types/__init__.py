"""Element types, and the types of values."""
