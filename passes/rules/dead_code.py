"""Dead code elimination: removing what no output depends on."""

from __future__ import annotations

from collections.abc import Collection

from ...ir.analysis.dataflow import needed_by
from ...ir.graph.control import is_branch, loop_states, raw_remove_results
from ...ir.graph.module import called_by
from ...ir.graph.op import Op
from ...ir.graph.schemas import schema_of
from ..rewrite.rewriter import Rewriter
from ..rewrite.sweep import is_dead
from ..rule import REGION, rule


@rule(exact=True)
def unused_op(op: Op, build: Rewriter) -> bool:
    """Removes an op whose results are unused."""
    if not is_dead(op):
        return False
    build.release(op.results)
    return True


def _has_unused_result(op: Op) -> bool:
    used = [bool(result.uses) for result in op.results]
    return any(used) and not all(used)


@rule("If", exact=True)
def unused_branch_results(op: Op, build: Rewriter) -> bool:
    """Removes an unused result of an If from both branches."""
    if not _has_unused_result(op) or not is_branch(op):
        return False
    unused = {index for index, result in enumerate(op.results) if not result.uses}
    build.release(raw_remove_results(op, unused))
    return True


@rule("Loop", "Scan", exact=True)
def unused_loop_results(op: Op, build: Rewriter) -> bool:
    """Removes the unused results of a Loop or Scan, and loop state that is used only to update itself."""
    if not _has_unused_result(op) or loop_states(op) is None:
        return False
    inside = op.regions[0].walk()
    ops = [op, *inside]
    roots: list[object] = [result for result in op.results if result.uses]
    roots += [value for inner in inside for value in inner.results if value.kept]
    roots += [inner for inner in inside if not inner.results]
    needed = needed_by(roots, ops)
    # Before opset 11 a Loop must have a state.
    for loop in ops:
        if loop in needed and _needs_state(loop):
            params = [state.param for state in loop_states(loop) or ()]
            roots += params[:1] if needed.isdisjoint(params) else ()
            needed = needed_by(roots, ops)
    if not _unneeded(op, needed):
        return False
    # State may feed itself through the state of an inner loop, so all levels are removed at once.
    released = []
    for owner in ops:
        if owner in needed and (positions := _unneeded(owner, needed)):
            released += raw_remove_results(owner, positions)
    released += [result for inner in inside if inner not in needed for result in inner.results]
    build.release(released)
    return True


def _needs_state(op: Op) -> bool:
    schema = schema_of(op.kind, op.version) if op.kind == "Loop" else None
    return schema is not None and schema.operands.least > 2


def _unneeded(op: Op, needed: Collection[object]) -> set[int]:
    states = loop_states(op)
    if states is None and not is_branch(op):
        return set()
    params = [state.param for state in states or ()]
    return {
        index
        for index, result in enumerate(op.results)
        if result not in needed and (index >= len(params) or params[index] not in needed)
    }


@rule(REGION, exact=True)
def unused_initializers(op: Op, build: Rewriter) -> bool:
    """Removes an unused initializer, unless it is the default value of an input."""
    region = op.region
    assert region is not None
    params = set(region.params)
    unused = [value for value in region.initializers if not (value.uses or value.kept or value in params)]
    build.release(unused)
    return bool(unused)


@rule(REGION, exact=True)
def unused_functions(op: Op, build: Rewriter) -> bool:
    """Removes a local function that is never called."""
    module = build.module
    if not module.functions or op.region is not module.graph:
        return False
    called = set(called_by(module.graph.walk(), module.functions))
    unused = [key for key, f in module.functions.items() if f not in called and f.name not in module.pinned]
    for key in unused:
        del module.functions[key]
    return bool(unused)


@rule(REGION, exact=True)
def unused_opsets(op: Op, build: Rewriter) -> bool:
    """Removes the opset import of a domain that no op uses. The standard domain's import is kept."""
    module = build.module
    if op.region is not module.graph or len(module.opsets) < 2:
        return False
    used = {"", *module.pinned, *(inner.domain for inner in module.walk())}
    used.update(key[0] for key in module.functions)
    unused = [domain for domain in module.opsets if domain not in used]
    for domain in unused[: len(module.opsets) - 1]:
        del module.opsets[domain]
    return bool(unused)
