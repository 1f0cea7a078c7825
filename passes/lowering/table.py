"""The one table of decompositions, which serves every option that rules out ops."""

from ..rule import Pass, rules_in
from . import attention, bodies, elementwise, forms, movement, older_forms, products, reductions, unrolling

# Rules that keep the operator come first, and the body of its function comes last.
LOWERING = Pass(
    "lower",
    "Replace the ops that --avoid-ops, --target or a lower --target-opset rules out. Other ops are kept.",
    rules_in(older_forms, forms, elementwise, reductions, products, attention, movement, unrolling, bodies),
    stage="late",
)
