"""The inputs that a model is run on: given ones and generated ones."""
