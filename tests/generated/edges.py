"""Recipes for steps whose arithmetic crosses the edge of a subgraph."""

from generated import steps
from generated.control import any_condition, inner_scope, loop_parameters, returned
from generated.scope import SPECIAL, require


def _in_branches(s, x, recipe):
    condition, scopes = any_condition(s), [inner_scope(s, s.live), inner_scope(s, s.live)]
    graphs, state = [], s.random.getstate()
    for side, inner in zip((True, False), scopes, strict=True):
        s.random.setstate(state)
        graphs.append(inner.graph([], [returned(inner, recipe(inner, x)).info()]))
        inner.reached_in({trial for trial in s.live if condition.data[trial].item() == side})
    return s.op("If", condition, then_branch=graphs[0], else_branch=graphs[1], inner=scopes, bounded=False)


def _in_loop(s, x, recipe):
    """The recipe reads x, or state that the trip before has scaled and scaled back."""
    inner = inner_scope(s, s.live)
    counter, going = loop_parameters(inner)
    state = inner.define(dict(x.data), x.dtype, rounded=True)
    row = returned(inner, recipe(inner, s.one(state, x)))
    factor = inner.constant(s.one(3, 7, 10), x.dtype)
    following = inner.op("Mul", inner.op("Div", state, factor, bounded=False), factor, bounded=False)
    outputs = [returned(inner, going), returned(inner, following), row]
    body = inner.graph([counter.info(()), going.info(()), state.info()], [each.info() for each in outputs])
    return s.multi("Loop", 2, s.constant(s.one(1, 2, 3)), None, x, body=body, inner=[inner], bounded=False)[1]


def step_across_edges(s, x):
    """A subgraph holds part of the arithmetic before a step, or the step itself."""
    x, parts = steps.whole(s, x), [*steps.there_and_back(s), steps.step]
    inside = s.random.randrange(3)
    for index, part in enumerate(parts):
        require(x.rank is not None)
        x = s.one(_in_branches, _in_loop)(s, x, part) if index == inside or s.chance(0.15) else part(s, x)
    require(not x.is_float or all((abs(x.data[trial]) < 1000).all() for trial in s.live - {SPECIAL}))
    return x


RECIPES = {step_across_edges: 2}
