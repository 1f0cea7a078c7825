"""Replacements for `onnxslim.slim` and `onnxsim.simplify`. docs/migrating.md lists their arguments."""

from .. import __version__
from .simplifying import simplify
from .slimming import slim

__all__ = ["__version__", "simplify", "slim"]
