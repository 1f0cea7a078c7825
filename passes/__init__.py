"""The optimizer. Use `onnxlathe.optimize`."""

__all__: list[str] = []
