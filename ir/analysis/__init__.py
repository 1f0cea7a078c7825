"""Read-only questions about a whole module. Each answer describes the module as it was when asked."""

from .capture import captures
from .counts import operator_counts
from .live import Liveness, liveness

__all__ = ["Liveness", "captures", "liveness", "operator_counts"]
