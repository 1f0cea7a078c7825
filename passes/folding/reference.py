"""Folding through onnx's reference evaluator."""

from __future__ import annotations

from ...ir.core import Op
from .table import Entry


def reference_entry(op: Op) -> Entry | None:
    return None
