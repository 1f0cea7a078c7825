"""IR to protobuf and files. Use `onnxlathe.emit` and `onnxlathe.save`."""

__all__: list[str] = []
