"""Shapes and values for the inputs of a model, for whatever has to run one without data."""
