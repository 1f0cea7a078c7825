"""Rules, passes, kernels and shape functions: what users can add."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal, TypeAlias, get_args

import attrs

from ..ir.errors import OptionError
from ..ir.graph import schemas
from ..ir.graph.builder import Builder
from ..ir.graph.module import Module
from ..ir.graph.op import Op
from ..ir.graph.value import Value
from ..ir.types.value_types import Type

# Replacements for the op's results, True after an edit through the rewriter, or None for no match.
Outcome: TypeAlias = Value | Sequence[Value] | bool | None
RuleFunction: TypeAlias = Callable[[Op, Any], Outcome]
TypesOf: TypeAlias = Callable[[Op], Type | Sequence[Type | None] | None]
# A late rule or pass runs once the others have settled.
Stage: TypeAlias = Literal["normal", "late"]

# The kind of a region's terminator. A rule for it runs after the region's ops, on each main graph,
# function body, and subgraph that has initializers.
REGION = "?return"


class RuleBuilder(Builder):
    """The builder that a rule gets, which builds in front of the op that the rule is tried on."""

    _in_rule = True

    def refuse(self, reason: str) -> None:
        """Say why the rule holds back, for statistics and explanations. The rule then returns None."""


def _known_stage(_: object, field: attrs.Attribute[Any], stage: object) -> None:
    if stage not in get_args(Stage):
        raise OptionError(f"`stage` takes {' or '.join(map(repr, get_args(Stage)))}, not {stage!r}")


@attrs.frozen
class Off:
    """Why a rule or pass waits until the user enables it.

    A rule that is only `partly` off runs, and `review` drops those of its rewrites that are less portable.
    """

    reason: str
    partly: bool = False


@attrs.frozen(eq=False)
class Rule:
    """A named rewrite. Make one with `@rule`."""

    name: str
    function: RuleFunction
    kinds: tuple[str, ...]
    exact: bool
    since: int
    stage: Stage = attrs.field(default="normal", validator=_known_stage)
    off: Off | None = None
    # Whether the user has named the rule, and so accepts a result that is less portable.
    enabled: bool = False
    # Whether the review drops each rewrite that does not provably lower the cost.
    saves_work: bool = False
    # Whether it replaces an op that is not allowed. The user asked for that, so only exact mode objects.
    decomposes: bool = False

    @property
    def is_built_in(self) -> bool:
        return str(self.function.__module__).startswith("onnxlathe.")

    @property
    def doc(self) -> str:
        return " ".join((self.function.__doc__ or "").split())


def rule(
    *kinds: str, exact: bool = False, since: int = 1, stage: Stage = "normal"
) -> Callable[[RuleFunction], Rule]:
    """Make a rule of `function(op, build)`, which returns what replaces the op's results, or None.

    `kinds` are operators such as `"Mul"` or `"my.domain::Op"`; without any it sees every op.
    `exact` says that it keeps every bit, and `since` is the lowest standard opset that it is for.
    With `stage="late"` it runs after the built-in rules have settled, so that none of them undoes it.
    """
    if not all(isinstance(kind, str) for kind in kinds):
        raise OptionError('`rule` takes the names of operators; write `@rule("Mul")` or `@rule()`')

    def decorate(function: RuleFunction) -> Rule:
        made = Rule(function.__name__, function, kinds, exact, since, stage)
        if made.is_built_in:
            return made
        for kind in kinds:
            if "::" not in kind and schemas.first_opset(kind) is None:
                import difflib

                near = difflib.get_close_matches(kind, schemas.operators(), 1)
                remedy = f"did you mean {near[0]}?" if near else "write domain::Name for a vendor operator"
                warnings.warn(f"rule {made.name}: there is no operator '{kind}'; {remedy}", stacklevel=2)
        return made

    return decorate


def off_by_default(reason: str, *, partly: bool = False) -> Callable[[Rule], Rule]:
    """Mark a rule that saves ops at the cost of speed or portability."""
    return lambda marked: attrs.evolve(marked, off=Off(reason, partly))


@attrs.frozen
class Pass:
    """A named stage: rules for the worklist, or a function that edits the module as it likes."""

    name: str
    doc: str
    rules: tuple[Rule, ...] = ()
    function: Callable[[Module], object] | None = None
    exact: bool = True
    stage: Stage = attrs.field(default="normal", validator=_known_stage)
    needs_facts: bool = True
    off: Off | None = None
    when: Callable[[Module], bool] = lambda module: True
    # Whether its rules stay in force after late rules, since they undo no decomposition.
    tidies: bool = False
    # For a late pass, the names of further rules that stay in force after it.
    tidied_by: frozenset[str] = frozenset()
    # Whether it copies functions into the main graph, which needs no types and lets the graph grow.
    inlines: bool = False


def module_pass(
    *, exact: bool = False, stage: Stage = "normal"
) -> Callable[[Callable[[Module], object]], Pass]:
    """Make a pass of `function(module)`, which edits the module in place. It runs once."""
    return lambda function: Pass(
        function.__name__, " ".join((function.__doc__ or "").split()), (), function, exact, stage
    )


@attrs.frozen
class Kernel:
    """How to compute an op from constants. Make one with `@kernel`."""

    kind: str
    function: Callable[..., Any]
    exact: bool
    since: int


def kernel(kind: str, *, exact: bool = False, since: int = 1) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of `function(*arrays, **attributes)`, which returns an array for each result.

    `exact` says that it gives a runtime's very bits; `since` is a version of the op's own domain.
    """
    return lambda function: Kernel(kind, function, exact, since)


@attrs.frozen
class ShapeFunction:
    """How to infer the types of a vendor op's results. Make one with `@shape`."""

    kind: str
    function: TypesOf

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", self.kind))


def shape(kind: str) -> Callable[[TypesOf], ShapeFunction]:
    """Make a shape function of `function(op)`, which returns a type, one for each result, or None."""
    if not isinstance(kind, str) or schemas.first_opset(kind) is not None:
        raise OptionError('`shape` takes the name of a vendor operator; write `@shape("domain::Op")`')
    return lambda function: ShapeFunction(kind, function)


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """The rules that Python modules define, in the order in which they are written and tried."""
    return tuple(
        item
        for module in modules
        for item in vars(module).values()
        if isinstance(item, Rule) and item.function.__module__ == module.__name__
    )
