"""The one table of decompositions, which serves every option that rules out ops."""

from types import ModuleType

import attrs

from ....ir.ops.base.operator import OPERATORS
from ...rule import Pass, Rule, rules_in
from . import (
    attention,
    bodies,
    elementwise,
    forms,
    loops,
    movement,
    older_forms,
    products,
    reductions,
    widening,
)
from .operators import decompositions


def _left(*modules: ModuleType) -> list[Rule]:  # TRANSITION
    rules = (
        attrs.evolve(r, kinds=tuple(k for k in r.kinds if k not in OPERATORS)) for r in rules_in(*modules)
    )
    return [rule for rule in rules if rule.kinds]


# Rules that keep the operator come first, and the body of its function comes last.
LOWERING = Pass(
    "lower",
    "Replace the ops that --avoid-ops, --target or a lower --target-opset rules out. Other ops are kept.",
    (
        *decompositions(keeping_operator=True),
        *_left(older_forms),
        *rules_in(widening, forms),
        *decompositions(keeping_operator=False),
        *_left(elementwise, reductions, products, attention, movement),
        *rules_in(loops, bodies),
    ),
    stage="late",
)
