"""What one run of a model takes, in numbers even where its dimensions are symbolic."""

from __future__ import annotations

import attrs

from ...api import optimize
from ...ir.analysis.costs import cost
from ...ir.analysis.live import liveness
from ...ir.errors import OptionError
from ...ir.graph.module import Module
from ...ir.graph.region import required_inputs
from ...ir.types.value_types import Shape, static
from ...passes.inputs.sizes import Goal, Planner, Sizes

Shapes = dict[str, tuple[int, ...]]

_EXAMPLE = Goal("example", 0, (Sizes(batch=1, length=128, rows=224, columns=224, past=128),))


@attrs.frozen
class Workload:
    """Each figure, with the number of ops or values that it leaves out because their shapes are unknown."""

    multiply_adds: int
    uncounted: int
    peak_bytes: int
    unsized: int


def example_shapes(module: Module) -> Shapes:
    """Typical shapes for the dynamic inputs of an inferred module."""
    ranked = {param: param.shape for param in required_inputs(module.graph) if param.shape is not None}
    params = list(ranked)
    if all(static(param.shape) is not None for param in params):
        return {}
    declared = _with_batched_states(list(ranked.values()))
    shapes = next(Planner(module, params, declared).shapes(_EXAMPLE), ())
    pairs = zip(params, shapes, strict=False)
    return {str(param.name): shape for param, shape in pairs if static(param.shape) is None}


def _with_batched_states(shapes: list[Shape]) -> list[Shape]:
    """After a first input with a dynamic batch, `[layers, ?, width]` is a recurrent state of that batch."""
    first = shapes[0]
    if len(first) < 2 or isinstance(first[0], int):
        return shapes
    states = [shape for shape in shapes if [isinstance(dim, int) for dim in shape] == [True, False, True]]
    batches = {shape[1] for shape in states} - set(first[1:])
    return [tuple(1 if dim in batches else dim for dim in shape) for shape in shapes]


def workload(module: Module, shapes: Shapes) -> Workload | None:
    """The figures of an inferred module at these input shapes, or None if it cannot take them."""
    names = {param.name for param in module.graph.params}
    if given := {name: shape for name, shape in shapes.items() if name in names}:
        try:
            module = optimize(module.copy(), passes=(), input_shapes=given)
        except OptionError:
            return None
    work, live = cost(module), liveness(module)
    count, uncounted = work.multiply_adds, len(work.uncounted)
    if not isinstance(count, int):
        # A dimension that depends on data has a name, so the total is a formula. Only plain ops add up.
        counts = [work.ops[op].multiply_adds for op in module.graph.ops]
        known = [number for number in counts if isinstance(number, int)]
        count, uncounted = sum(known), len(counts) - len(known)
    return Workload(count, uncounted, live.peak_bytes, len(live.unsized))
