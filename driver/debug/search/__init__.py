"""Finding the rewrite that breaks a model."""
