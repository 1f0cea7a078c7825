"""Seeing what optimization did, and checking it. docs/debugging.md is the manual.

`Dumps`, `Explain`, `Report`, `Stats` and `Validate` are observers: pass them to `optimize` as `observers`.
"""

from .compare.ranges import measure_ranges
from .compare.reference import Verdict, check
from .observe.dumps import Dumps
from .observe.explain import Explain
from .observe.report import Report
from .observe.stats import Stats
from .search.bisection import Culprit, bisect
from .search.reduction import reduce
from .validate.validator import Validate

__all__ = [
    "Culprit",
    "Dumps",
    "Explain",
    "Report",
    "Stats",
    "Validate",
    "Verdict",
    "bisect",
    "check",
    "measure_ranges",
    "reduce",
]
