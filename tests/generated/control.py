"""Recipes for If, Loop, Scan, sequences and local functions, and the growing of a scope."""

import contextlib

import numpy as np
from generated import movement
from generated.operands import (
    any_size,
    axis_of,
    comparison,
    formula,
    same_size,
    scalar,
    size_of,
)
from generated.runtime import onnx_type
from generated.scope import Rejected, Scope, require
from onnx import helper

_MAX_DEPTH = 3


def grow(s, count):
    """Apply random recipes. Each program favours a few, so that they meet each other."""
    recipes, shares = zip(*s.program.recipes.items(), strict=True)
    for _ in range(3 * count):
        with contextlib.suppress(Rejected):
            s.offer(s.random.choices(recipes, shares)[0](s, s.pick()))
            count -= 1
        if count <= 0:
            return


def inner_scope(s, live):
    require(s.depth < _MAX_DEPTH and live)
    return Scope(s.program, live, s)


def returned(s, value):
    """onnxruntime needs each output of a subgraph to be a result of its own."""
    if value.used or not s.nodes or value.name not in s.nodes[-1].output:
        value = s.op("Identity", value)
    s.read(value)
    s.returned.append(value)
    return value


def _like(s, x, same_shape):
    """A value that can stand where x does."""

    def fits(y):
        alike = y.dtype == x.dtype and y.rank == x.rank
        return alike and (not same_shape or all(same_size(s, x, i, y, i) for i in range(x.rank)))

    return s.pick(fits)


def any_condition(s):
    roll = s.random.random()
    if roll < 0.2:
        return s.constant(s.one(True, False), bool)
    if roll < 0.6:
        return scalar(
            s,
            comparison(s, formula(s, 1), formula(s, 1) if s.chance(0.3) else s.constant([s.one(0, 1, 2, 3)])),
        )
    flag = s.pick(lambda value: value.dtype == bool and value.rank == 0)
    return s.op("Not", flag) if s.chance(0.3) else flag


def branch(s, x):
    condition, scopes, graphs = any_condition(s), [], []
    models = [x, *(s.pick() for _ in range(s.one(0, 0, 1, 2)))]
    for side in (True, False):
        taken = {trial for trial in s.live if condition.data[trial].item() == side}
        inner = inner_scope(s, s.live)
        grow(inner, s.one(0, 1, 2, 3))
        if side:
            models[0] = inner.pick()
            if not any((y.dtype, y.rank) == (models[0].dtype, models[0].rank) for y in s.pool):
                models[0] = x
        outputs = [returned(inner, _like(inner, model, s.chance(0.3) and model is x)) for model in models]
        inner.reached_in(taken)
        scopes.append(inner)
        graphs.append(inner.graph([], [output.info() for output in outputs]))
    results = s.multi(
        "If", len(models), condition, then_branch=graphs[0], else_branch=graphs[1], inner=scopes
    )
    return [s.offer(result) for result in results][-1]


def squeeze_if_one(s, x):
    """How PyTorch exports `squeeze(axis)` of a dynamic size, and an op that takes only one of the ranks."""
    axis = axis_of(s, x.rank)
    require(x.shape[axis] in (1, None) or s.chance(0.2))  # else onnx may see that the Squeeze fails
    is_one = scalar(s, s.op("Equal", size_of(s, x, axis), [1]))
    scopes = [inner_scope(s, s.live), inner_scope(s, s.live)]
    kept = returned(scopes[1], x)
    squeezed = scopes[0].assume("Squeeze", x, axes=[axis])
    graphs = [
        scope.graph([], [x.info(name=name)])
        for scope, name in zip(scopes, (squeezed, kept.name), strict=True)
    ]
    scopes[1].reached_in({t for t in s.live if not is_one.data[t]})
    y = s.multi("If", 1, is_one, then_branch=graphs[0], else_branch=graphs[1], inner=scopes)[0]
    if s.chance(0.5):
        return s.op("Flatten", y, axis=s.one(0, 1, -1))
    require(rank := y.first.ndim)
    return (
        s.op("Transpose", y, perm=s.random.sample(range(rank), rank))
        if s.chance(0.6)
        else s.op("Concat", y, x, axis=0)
    )


def _parameter(inner, value, data=None):
    return inner.offer(
        inner.define(data or dict(value.data), value.dtype, value.rounded, layered=value.layered)
    )


def _state(inner, value):
    """Later trips may bring it from a layer."""
    return inner.offer(inner.define(dict(value.data), value.dtype, value.is_float, layered=value.is_float))


def _next_state(inner, initial, param, same_shape):
    """Unchanged, reset, grown, or anything of its type. Only the first trip is known, so later ones
    repeat few ops."""
    roll = inner.random.random()
    if param.is_sequence:
        return inner.op("SequenceInsert", param, inner.pick(lambda y: y.dtype == param.dtype))
    if roll < 0.25:
        return inner.one(param, param, initial)
    if roll < 0.45 and param.rank and not same_shape:
        axis = axis_of(inner, param.rank)
        return (
            inner.op("Concat", param, initial, axis=axis) if roll < 0.38 else movement.transpose(inner, param)
        )
    following = _like(inner, param, same_shape or inner.chance(0.7))
    # Repeated trips must not let a rounded value grow.
    may_grow = following.rounded and (following.dtype != np.float16 or inner.program.computes_half)
    return inner.op("Tanh", following) if may_grow else following


def _body(inner, states, params, same_shape):
    grow(inner, inner.one(1, 2, 3))
    pairs = zip(states, params, strict=True)
    outputs = [returned(inner, _next_state(inner, state, param, same_shape)) for state, param in pairs]
    return outputs + [returned(inner, inner.pick()) for _ in range(inner.one(0, 1, 1, 2) or not states)]


def loop_parameters(inner):
    return [
        inner.define(dict.fromkeys(inner.live, each), each.dtype) for each in (np.array(0), np.array(True))
    ]


def loop(s, x):
    count = (
        scalar(s, s.op("Min", any_size(s), [3]))
        if s.opset >= 12 and s.chance(0.4)
        else s.constant(s.one(0, 1, 1, 2, 3))
    )
    enters = s.one(lambda s: None, lambda s: s.constant(True, bool), any_condition)(s)
    states = [x, s.pick(), s.pick()][: s.one(0, 1, 1, 2, 3)]
    if s.opset >= 14 and s.chance(0.15):
        states.append(s.op("SequenceEmpty", dtype=onnx_type(x.dtype)))
    inner = inner_scope(s, s.live)
    counter, going = loop_parameters(inner)
    inner.offer(counter)
    if s.chance(0.4):
        inner.sizes.append(inner.op("Unsqueeze", counter, axes=[0]))
    params = [_state(inner, state) for state in states]
    outputs = _body(inner, states, params, False)
    # Without a condition to start with, the specification ignores the body's, and onnxruntime does not.
    goes_on = any_condition(inner) if enters and s.chance(0.3) else going
    if enters and s.chance(0.2):  # a while loop
        count, goes_on = None, inner.op("Less", counter, inner.constant(s.one(0, 1, 2)))
    inputs = [counter.info(()), going.info(()), *(param.info() for param in params)]
    body = inner.graph(inputs, [output.info() for output in [returned(inner, goes_on), *outputs]])
    inner.reached_in({t for t in s.live if all(each.data[t].item() > 0 for each in (count, enters) if each)})
    results = s.multi("Loop", len(outputs), count, enters, *states, body=body, inner=[inner])
    return [s.op("SequenceLength", r) if r.is_sequence else s.offer(r) for r in results][-1]


def scan(s, x):
    require(s.opset >= 9)
    x = x if x.rank else s.pick(lambda value: value.rank)
    axis = s.one(0, axis_of(s, x.rank))
    if s.chance(0.25):
        x = s.op("Slice", x, [0], [1], [axis])
    as_long = [(y, i) for y in s.pool for i in range(y.rank) if same_size(s, x, axis, y, i)]
    scanned = [(x, axis), *s.random.choices(as_long or [(x, axis)], k=s.one(0, 0, 1, 2))]
    directions = [s.one(0, 0, 1) for _ in scanned]
    states = [s.pick() for _ in range(s.one(0, 1, 1, 2))]
    inner = inner_scope(s, {trial for trial in s.live if x.data[trial].shape[axis]})
    params = [_state(inner, state) for state in states]
    given = [
        _parameter(inner, y, {t: np.asarray(y.data[t].take(-backward, i)) for t in inner.live})
        for (y, i), backward in zip(scanned, directions, strict=True)
    ]
    outputs = _body(inner, states, params, True)
    rows, axes = outputs[len(states) :], [i for _, i in scanned]
    # onnxruntime crashes on moving an axis of an empty tensor.
    movable = rows and all(array.size for each in rows for array in each.data.values())
    # onnxruntime runs no Scan whose body does not declare the ranks of its outputs.
    body = inner.graph([param.info() for param in params + given], [output.output() for output in outputs])
    results = s.multi(
        "Scan",
        len(outputs),
        *states,
        *(y for y, _ in scanned),
        body=body,
        num_scan_inputs=len(scanned),
        scan_input_axes=axes if any(axes) or s.chance(0.5) else None,
        scan_input_directions=directions if any(directions) or s.chance(0.5) else None,
        scan_output_axes=[axis_of(s, each.rank + 1) for each in rows] if movable and s.chance(0.5) else None,
        scan_output_directions=[s.one(0, 1) for _ in rows] if rows and s.chance(0.5) else None,
        inner=[inner],
    )
    return [s.offer(result) for result in results][-1]


def scan_unless_empty(s, x):
    """onnxruntime fails on a Scan of no trips, so a branch keeps it from running. It must not start to."""
    has_elements = s.op("Cast", s.op("Size", x), to=onnx_type(bool))
    taken = {trial for trial in s.live if has_elements.data[trial]}
    scopes = [inner_scope(s, taken), inner_scope(s, s.live)]
    y = returned(scopes[0], scan(scopes[0], x))
    require(y.rank is not None)
    other = returned(scopes[1], scopes[1].constant(np.zeros([size or 0 for size in y.shape]), y.dtype))
    scopes[1].reached_in(s.live - taken)
    yes, no = (scope.graph([], [each.info()]) for scope, each in zip(scopes, (y, other), strict=True))
    return s.op("If", has_elements, then_branch=yes, else_branch=no, inner=scopes)


def sequence(s, x):
    roll = s.random.random()
    if roll < 0.4:
        axis = axis_of(s, x.rank)
        chunks = s.one(None, None, 1, 2, [1, (x.shape[axis] or 2) - 1])
        keep = s.one(0, 1) if chunks is None else None
        items = s.op("SplitToSequence", x, chunks and s.constant(chunks), axis=axis, keepdims=keep)
    elif roll < 0.55:
        items = s.op("SequenceInsert", s.op("SequenceEmpty", dtype=onnx_type(x.dtype)), x)
    else:
        items = s.op("SequenceConstruct", x, *(_like(s, x, s.chance(0.7)) for _ in range(s.one(0, 1, 2))))
    for _ in range(s.one(0, 0, 1, 2)):
        at = s.constant(s.one(0, 1, -1, -2)) if s.chance(0.6) else None
        items = (
            s.op("SequenceInsert", items, _like(s, x, True), at)
            if s.chance(0.6)
            else s.op("SequenceErase", items, at)
        )
    if s.chance(0.3):
        s.offer(s.op("SequenceLength", items))
    if not s.depth and s.chance(0.1):
        s.program.sequences.append(items)
    if s.chance(0.5):
        return s.op("SequenceAt", items, s.constant(s.one(0, 0, 1, -1, -2)))
    stacks = s.one(0, 1)
    return s.op("ConcatFromSequence", items, axis=axis_of(s, x.rank + stacks), new_axis=stacks)


def optional(s, x):
    """The optional itself is never run alone, since onnxruntime returns it as its contents."""
    require(s.opset >= 15)
    wrapped, has = s.program.name(), s.chance(0.3)
    data = {trial: np.array(True) if has else x.data[trial] for trial in s.live}
    result = s.define(data, bool if has else x.dtype, x.rounded and not has, layered=x.layered and not has)
    s.nodes.append(helper.make_node("Optional", [s.read(x)], [wrapped]))
    s.nodes.append(
        helper.make_node("OptionalHasElement" if has else "OptionalGetElement", [wrapped], [result.name])
    )
    return result


def function(s, x):
    require(s.depth < _MAX_DEPTH)
    arguments = [x, s.pick()][: s.one(1, 2)]
    inner = Scope(s.program, s.live, depth=s.depth + 1)
    params = [_parameter(inner, argument) for argument in arguments]
    grow(inner, s.one(1, 2, 3))
    outputs = [returned(inner, inner.pick()).name for _ in range(s.one(1, 1, 2))]
    given = [a for node in inner.nodes for a in node.attribute if a.name in ("axis", "perm", "alpha", "to")][
        :1
    ]
    passed = {"given": helper.get_attribute_value(given[0])} if given else {}
    for attribute in given:
        attribute.CopyFrom(helper.make_attribute_ref(attribute.name, attribute.type, ref_attr_name="given"))
    defaults = [helper.make_attribute("given", passed.pop("given"))] if passed and s.chance(0.4) else []
    name, inputs = s.program.name("f"), [param.name for param in params]
    s.program.functions.append(
        helper.make_function(
            "local", name, inputs, outputs, inner.nodes, s.program.imports(), list(passed), defaults
        )
    )
    results = s.multi(f"local.{name}", len(outputs), *arguments, inner=[inner], **passed)
    if s.chance(0.3):
        again = s.op("Identity", x), *arguments[1:]
        s.offer(s.multi(f"local.{name}", len(outputs), *again, inner=[inner], **passed)[0])
    return [s.offer(result) for result in results][-1]


RECIPES = {
    branch: 6, squeeze_if_one: 2, loop: 6, scan: 3, scan_unless_empty: 1, sequence: 4, optional: 1,
    function: 2,
}  # fmt: skip
