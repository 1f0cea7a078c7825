"""The decorator that makes a function a decomposition, and small steps that many of them share."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ....ir.errors import OptionError
from ....ir.graph.op import Op, is_opaque
from ....ir.graph.schemas import violation
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.base.refusal import Refusal, require
from ...rewrite.rewriter import Rewriter
from ...rule import Outcome, Rule, RuleFunction


def decomposes(*kinds: str, exact: bool = False) -> Callable[[RuleFunction], Rule]:
    """Make a rule that is tried only on ops that are not allowed. It may raise a `Refusal`.

    Its new ops need not be allowed, since they are decomposed in turn. None of them may decompose back into
    the original operator.
    """

    def decorate(function: RuleFunction) -> Rule:
        @functools.wraps(function)
        def if_not_allowed(op: Op, build: Rewriter) -> Outcome:
            restrictions = build.restrictions
            if is_opaque(op) or not (objection := restrictions.objection(op)):
                return None
            again = f"its decomposition needs {op.op_type} too"
            try:
                outcome = function(op, build)
                if not outcome:
                    return None
                for new in build.change.created:
                    require(not (fault := violation(new)), f"{fault}")
                    is_again = (
                        new.kind == op.kind and not op.regions and restrictions.objection(new) == objection
                    )
                    require(not is_again, again)
                    restrictions.origins[new] = restrictions.origins.get(op, op.label)
            # The builder raises the second where a number has no type to take, or does not fit it.
            except (Refusal, OptionError) as refusal:
                if restrictions.obstacles.get(op, again) == again:
                    restrictions.obstacles[op] = str(refusal)
                build.refuse(str(refusal))
                return None
            build.change.growth = 0  # the user asked for these ops, so they are outside the size budget
            return outcome

        return Rule(
            function.__name__, if_not_allowed, kinds, exact, NUMPY_BROADCASTING, "late", decomposes=True
        )

    return decorate
