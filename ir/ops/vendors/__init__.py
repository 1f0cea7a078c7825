"""The operators outside the standard domain."""

from . import attention, layers, ml, quantized  # noqa: F401 (they register)
