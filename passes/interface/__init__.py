"""Changes to the model's interface, made before the passes."""
