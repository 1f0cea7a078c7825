"""Converting a module to another opset."""
