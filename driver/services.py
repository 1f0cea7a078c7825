"""What the IR's editing methods need from the passes, which the IR may not import.

This module imports nothing. The package's `__init__`, which runs before any other part, sets `provider`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol


class Services(Protocol):
    """A `module` is a `Module` and an `op` is an `Op`."""

    def infer(self, module: Any) -> object:
        """Give every value the type that can be inferred."""

    def redeclare(self, module: Any) -> None:
        """Verify an edited module, and correct the declarations that the edits outdated."""

    def raise_opset(self, module: Any, target: int) -> None:
        """Convert every op to a later standard opset, or raise and change none."""

    def inline_calls(self, module: Any) -> None:
        """Replace the calls of local functions by their bodies."""

    def same_schema(self, op: Any, version: int) -> bool:
        """Whether another opset selects the same definition of the op."""

    def needs_conversion(self, op: Any, version: int) -> bool:
        """Whether the operator changed its meaning between the op's opset and this one."""


provider: Callable[[], Services]
