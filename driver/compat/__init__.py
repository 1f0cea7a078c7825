"""Replacements for `onnxslim.slim` and `onnxsim.simplify`. docs/migrating.md lists their arguments."""

from ..version import __version__
from .onnxsim import simplify
from .onnxslim import slim

__all__ = ["__version__", "simplify", "slim"]
