"""Seeing what optimization did, and checking it. docs/debugging.md is the manual.

`Dumps`, `Explain`, `Report` and `Stats` are observers: pass them as `optimize(..., observers=[...])`.
"""

from .bisection import Culprit, bisect
from .checking import Verdict, check
from .dumps import Dumps
from .explain import Explain
from .measuring import measure_ranges
from .report import Report
from .stats import Stats

__all__ = ["Culprit", "Dumps", "Explain", "Report", "Stats", "Verdict", "bisect", "check", "measure_ranges"]
