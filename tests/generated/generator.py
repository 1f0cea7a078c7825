"""One valid program for each seed, with inputs for it."""

import random
from typing import NamedTuple

import numpy as np
import onnx
from generated import (
    arithmetic,
    control,
    edges,
    layers,
    merging,
    movement,
    narrow,
    partial,
    repeats,
    sampling,
    steps,
    vision,
)
from generated.departures import rounds_when_raised
from generated.operands import numbers
from generated.scope import SPECIAL, TRIALS, Program, Scope
from onnx import numpy_helper

from onnxlathe.passes.pipeline import PASSES

RECIPES = {
    recipe: weight
    for module in (
        movement,
        arithmetic,
        layers,
        narrow,
        steps,
        control,
        edges,
        repeats,
        sampling,
        partial,
        merging,
        vision,
    )
    for recipe, weight in module.RECIPES.items()
}
_DTYPES = (
    *[np.float32] * 7,
    np.float64,
    np.float64,
    np.float16,
    np.int64,
    np.int64,
    np.int32,
    np.uint8,
    bool,
)
_NAMES = ("n", "m", "k")


class Theme(NamedTuple):
    """What a program is mostly about."""

    share: int
    favoured: tuple
    opsets: tuple
    dtypes: tuple = _DTYPES
    is_network: bool = False
    has_whole_inputs: bool = False
    computes_half: bool = False


_OLD, _NEW = (7, 8, 9, 9, 10, 10), (*range(11, 24), 13, 18)
_STEPS = (*steps.RECIPES, *edges.RECIPES)
_FLOAT, _HALF = (np.float32,), (np.float16, np.float16, np.float16, np.float32)
_THEMES = (
    Theme(40, tuple(RECIPES), _NEW),
    Theme(18, tuple(layers.RECIPES), (*_NEW, *[23] * 8, 24, 24), _FLOAT, is_network=True),
    Theme(8, tuple(RECIPES), _OLD),
    Theme(4, tuple(layers.RECIPES), _OLD, _FLOAT, is_network=True),
    Theme(10, _STEPS, (9, *_NEW), (*_FLOAT * 4, np.float64, np.int64), has_whole_inputs=True),
    Theme(2, _STEPS, _NEW, _HALF, has_whole_inputs=True, computes_half=True),
    Theme(4, tuple(RECIPES), _NEW, _HALF, computes_half=True),
    Theme(2, tuple(layers.RECIPES), _NEW, _HALF, is_network=True, computes_half=True),
    Theme(4, (narrow.through_narrow,), (13, 19, 21, 21, 23, 24)),
    Theme(5, tuple(narrow.QUANTIZED), (10, 11, 13, 13, 18, 19, 21, 23), _FLOAT, is_network=True),
    Theme(3, (control.scan, control.scan_unless_empty), (9, 10, *_NEW)),
)


class Case(NamedTuple):
    model: onnx.ModelProto
    # By trial.
    feeds: dict
    # By name, with the contents of each in a run. Those of a loop's body are from its first trip.
    values: dict
    options: dict
    computes_half: bool = False


def _sizes(source):
    """For each trial, the size that each name has. The last is that of axes without a name."""
    ordinary = [(2, 3, 4, 3), (3, 4, 2, 2)]
    small = [source.choices(among, k=4) for among in ((1, 1, 1, 2), (0, 0, 1, 2), (0, 1, 1, 2, 3, 5, 6))]
    return [dict(zip((*_NAMES, None), sizes, strict=True)) for sizes in (*ordinary, *small, ordinary[0])]


def _input(s, dims, dtype, sizes, is_whole=False):
    data = {t: numbers(s.random, [sizes[t].get(dim, dim) for dim in dims], dtype) for t in TRIALS}
    if is_whole:
        among = s.one(range(-8, 9), range(1, 17), range(1, 65))
        for array in data.values():
            array.flat = s.random.choices(among, k=array.size)
    if data[SPECIAL].dtype.kind == "f":
        for index in range(0, data[SPECIAL].size, 3):
            data[SPECIAL].flat[index] = s.one(np.nan, np.inf, -np.inf, -0.0)
    value = s.offer(s.define(data, dtype, name=s.program.name("x")))
    if all(isinstance(dim, int) for dim in dims) and s.chance(0.15):  # a default, which the feeds override
        s.initializers.append(numpy_helper.from_array(np.ones(dims, dtype), value.name))
    return value, value.info(dims)


def _dims(s, dynamic, is_network):
    rank = s.one(2, 3, 3, 3, 4, 4) if is_network else s.one(1, 2, 2, 3, 3, 4)
    dims = [
        s.one(*_NAMES, "n", None) if s.chance(dynamic) else s.one(1, 1, 2, 3, 4, 4, 6) for _ in range(rank)
    ]
    if is_network:
        dims[s.one(1, -1, -1)] = s.one(2, 4, 6)
    elif s.chance(0.05):
        dims[-1] = 70  # more than inference tracks, and than one vector register holds
    return dims


def _inputs(s, theme):
    sizes, dtype = _sizes(s.random), s.one(*theme.dtypes)
    inputs = [_input(s, (), bool, sizes)] if s.chance(0.4) else []
    if s.chance(0.15):
        inputs.append(_input(s, (s.one(1, 2),), np.int64, sizes))
    dims, dynamic = [], s.one(0, 0.45, 0.45, 0.7)
    for _ in range(s.one(1, 2, 2, 3)):
        dims = (
            [s.one(dim, dim, dim, 1) for dim in dims]
            if dims and s.chance(0.5)
            else _dims(s, dynamic, theme.is_network)
        )
        inputs.append(_input(s, dims, dtype, sizes, theme.has_whole_inputs))
    return inputs


def _reuse_names(graph, names, depth=0):
    """Name the values of each subgraph as those of its siblings, which some exporters do."""
    local = [*graph.input, *graph.initializer]
    defined = [*(each.name for each in local), *(name for node in graph.node for name in node.output)]
    names = names | {name: f"t{depth}_{index}" for index, name in enumerate(defined) if depth}
    for each in [*local, *graph.output]:
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        for field in (node.input, node.output):
            field[:] = [names.get(name, name) for name in field]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _reuse_names(attribute.g, names, depth + 1)


def _options(s):
    options = {"enable": [each.name for each in PASSES]} if s.chance(0.4) else {}
    if s.chance(0.75):
        return options
    return options | s.one(
        {"keep_functions": True},
        {"size_threshold": 0},
        {"target_opset": max(s.opset, s.one(11, 13, 18, 21, 23))},
        {"skip": s.one("fold", "cleanup", "shapes", "operators", "algebra", "dead-code")},
    )


def generate(seed):
    source = random.Random(seed)
    (theme,) = source.choices(_THEMES, [each.share for each in _THEMES])
    favoured = source.sample(theme.favoured, min(3, len(theme.favoured)))
    bonus = (270 if theme.is_network else 105) / len(favoured)
    recipes = {recipe: weight + bonus * (recipe in favoured) for recipe, weight in RECIPES.items()}
    s = Scope(Program(source, source.choice(theme.opsets), recipes, theme.computes_half), TRIALS)
    inputs = _inputs(s, theme)
    control.grow(s, source.randint(1, 3) if theme.is_network else source.randint(2, 6))
    made = list(dict.fromkeys(s.pool[len(inputs) :] or s.pool))
    outputs = [value for value in made if value is made[-1] or s.chance(0.1 if value.used else 0.85)]
    graph = s.graph([info for _, info in inputs], [value.output() for value in outputs + s.program.sequences])
    if s.chance(0.2):
        _reuse_names(graph, {})
    model = s.program.model(graph)
    if s.chance(0.25):
        model = onnx.shape_inference.infer_shapes(model)
    trials = sorted(s.live - s.program.excluded)
    feeds = {trial: {value.name: value.data[trial] for value, _ in inputs} for trial in trials}
    options = _options(s)
    if rounds_when_raised(model, options.get("target_opset", 0)):
        options["target_opset"] = 18
    return Case(model, feeds, s.program.values, options, theme.computes_half)
