"""The one table of decompositions, which serves every option that rules out ops."""

from ...rule import Pass, rules_in
from . import attention, bodies, elementwise, forms, loops, movement, older_forms, products, reductions

# Rules that keep the operator come first, and the body of its function comes last.
LOWERING = Pass(
    "lower",
    "Replace the ops that --avoid-ops, --target or a lower --target-opset rules out. Other ops are kept.",
    rules_in(older_forms, forms, elementwise, reductions, products, attention, movement, loops, bodies),
    stage="late",
)
