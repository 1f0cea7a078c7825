"""Read-only questions about a whole module. Each answer describes the module as it was when asked."""

from ..dims.proofs import at_most
from ..graph.captures import captures
from .costs import Cost, OpCost, cost, op_cost
from .counts import operator_counts
from .live import Liveness, liveness
from .memory import MemoryPlan, plan_memory
from .network import to_networkx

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
