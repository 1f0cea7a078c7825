"""The one table of decompositions, which serves every option that rules out ops."""

from ...rule import Pass, rules_in
from . import bodies, forms, loops, ranks, widening
from .operators import decompositions

# Rules that keep the operator come first, and the body of its function comes last.
LOWERING = Pass(
    "lower",
    "Replace the ops that --avoid-ops, --only-ops, --max-rank, --target or a lower --target-opset rules out.",
    (
        *decompositions(keeping_operator=True),
        *rules_in(widening, forms, ranks),
        *decompositions(keeping_operator=False),
        *rules_in(loops, bodies),
    ),
    stage="late",
)
