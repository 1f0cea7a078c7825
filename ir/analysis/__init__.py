"""Read-only questions about a whole module. Each answer describes the module as it was when asked."""

from typing import TYPE_CHECKING

from ..dims.proofs import at_most
from ..graph.captures import captures
from ..lazy import importer

if TYPE_CHECKING:
    from .costs import Cost, OpCost, cost, op_cost
    from .counts import operator_counts
    from .live import Liveness, liveness
    from .memory import MemoryPlan, plan_memory
    from .network import to_networkx
else:
    _HOMES = {
        "costs": ("Cost", "OpCost", "cost", "op_cost"),
        "counts": ("operator_counts",),
        "live": ("Liveness", "liveness"),
        "memory": ("MemoryPlan", "plan_memory"),
        "network": ("to_networkx",),
    }
    __getattr__ = importer(__name__, _HOMES, ())

__all__ = [
    "Cost",
    "Liveness",
    "MemoryPlan",
    "OpCost",
    "at_most",
    "captures",
    "cost",
    "liveness",
    "op_cost",
    "operator_counts",
    "plan_memory",
    "to_networkx",
]


def __dir__() -> list[str]:
    return __all__
