"""Files and protobuf to IR. Use `onnxlathe.load` and `onnxlathe.lower`."""

__all__: list[str] = []
