"""Protobuf's wire format, and the field numbers of onnx.proto."""
