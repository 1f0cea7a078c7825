"""For each op, the axes along which it works independently, and how to rebuild it when they change."""

from ..base.axis_map import ADDED, AxisMap, Labels, Layout
from . import elementwise, layers, movement  # noqa: F401 (they register)
from .maps import axis_map, specified_map
from .vendors import vendor_map

__all__ = ["ADDED", "AxisMap", "Labels", "Layout", "axis_map", "specified_map", "vendor_map"]
