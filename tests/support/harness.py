"""One harness for rule tests: optimize a small model, and judge the result by onnxruntime."""

import functools
import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxlathe
from onnxlathe.ir import verify
from onnxlathe.passes.options import Options

SIZES = (2, 3, 1, 0)
MAX_KEPT = 6
MAX = 2**63 - 1
NEWEST_IN_RUNTIME = 28


def parse(text, opset=18, ir_version=10, **domains):
    """A model from ONNX's text syntax. The header may be left out."""
    if not text.lstrip().startswith(("<", "#")):
        imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **domains}.items())
        text = f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}"
    return onnx.parser.parse_model(text)


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from nodes(body)


def op_types(model):
    """The operators other than Constant, in order, through subgraphs and functions."""
    every = (node.op_type for body in [model.graph, *model.functions] for node in nodes(body))
    return [op_type for op_type in every if op_type != "Constant"]


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options)


def run(model, feeds):
    return session(model).run(None, feeds)


def make_feeds(model, trial):
    """Random inputs. Over the trials each dynamic size takes each of SIZES, and booleans alternate."""
    random, sizes, feeds = np.random.default_rng(trial), {}, {}
    defaults = {tensor.name for tensor in model.graph.initializer}
    for info in (info for info in model.graph.input if info.name not in defaults):
        tensor = info.type.tensor_type
        shape = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else sizes.setdefault(
                dim.dim_param or object(), SIZES[(trial - len(sizes)) % 4] if trial else 2 + len(sizes)
            )
            for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind == "b":
            data = random.random(shape) < 0.5 if shape else trial % 2
        else:
            data = random.integers(0, 4, shape) if dtype.kind in "iu" else random.standard_normal(shape)
        feeds[info.name] = np.array(data, dtype)
    return feeds


def assert_same(want, got, exact=False):
    if isinstance(want, list):
        assert len(want) == len(got)
        for a, b in zip(want, got, strict=True):
            assert_same(a, b, exact)
    elif not isinstance(want, np.ndarray):
        assert want == got
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
        elif exact:
            numbers = ~np.isnan(want)
            assert np.isnan(got[~numbers]).all()
            assert got[numbers].tobytes() == want[numbers].tobytes()
        else:
            rtol, atol = (1e-2, 1e-3) if want.dtype == np.float16 else (1e-4, 1e-5)
            np.testing.assert_allclose(got, want, rtol, atol)


def assert_equivalent(source, result, feeds=None, exact=False):
    """Generated inputs that the source rejects are passed over, but it must take the first."""
    before, after = session(source), session(result)
    for trial, given in enumerate(feeds or [make_feeds(source, trial) for trial in range(5)]):
        try:
            want = before.run(None, given)
        except Exception:
            if feeds or not trial:
                raise
            continue
        assert_same(want, after.run(None, given), exact)


def exposing(model, name):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.output.add(name=name)
    return copy


def inner_tensors(model):
    """At most MAX_KEPT results of the main graph's nodes that are not outputs, evenly spaced."""
    outputs = {"", *(info.name for info in model.graph.output)}
    names = [name for node in model.graph.node for name in node.output if name not in outputs]
    return names[:: -(-len(names) // MAX_KEPT) or 1]


def assert_keeps(source, name, feeds, options):
    """With `keep`, the tensor survives under its name and with its values, and the outputs stay right."""
    result = onnxlathe.optimize(source, **options | {"keep": [name, *Options.of(options).keep]})
    try:
        onnx.checker.check_model(result, full_check=True)
        assert_equivalent(exposing(source, name), exposing(result, name), feeds)
    except Exception as error:
        raise AssertionError(f"with keep={name!r}: {error}\n{onnxlathe.lower(result)}") from error


class Fired(onnxlathe.Observer):
    def __init__(self):
        self.rules = []

    def rewritten(self, rewrite, module):
        verify(module)
        self.rules.append(rewrite.rule)


def check(model, expect=None, *, fires=None, stays=None, opset=18, feeds=None, **options):
    """Optimize, and require a valid model that computes the same and that a second run leaves alone.

    `expect` lists the operators left, `fires` names rules that must fire, and `stays` names rules
    that must not; each is a string of words. With `expect` or `fires`, the model is also optimized
    with each of its inner tensors kept. Returns the result.
    """
    source = parse(model, opset) if isinstance(model, str) else model
    fired = Fired()
    options.setdefault("enable", (stays or "").split())  # or a rule that is off would stay for no reason
    result = onnxlathe.optimize(source, observers=[fired], **options)
    shown = str(onnxlathe.lower(result))
    if expect is not None:
        assert op_types(result) == expect.split(), shown
    for name in (fires or "").split():
        assert name in fired.rules, f"{name} did not fire\n{shown}"
    for name in (stays or "").split():
        onnxlathe.optimize(
            parse("g (float x) => (float x) {}"), skip=name, rules=options.get("rules")
        )  # it exists
        assert name not in fired.rules, f"{name} fired\n{shown}"
    onnx.checker.check_model(result, full_check=True)
    assert_equivalent(source, result, feeds, options.get("exact", False))
    assert onnxlathe.optimize(result, **options) == result, "a second run changes the model"
    if expect is not None or fires:
        for name in inner_tensors(source):
            assert_keeps(source, name, feeds, options)
    return result


def enabling(*names):
    """`check`, with these passes or rules turned on."""
    return functools.partial(check, enable=names)


def untyped(body, x="float[n,4,6]", opset=18):
    """A model of these nodes. `[1, 2]` among an op's operands is an int64 constant.

    The input `j` holds a number below 4, and `Squeeze(x)` is a value of unknown rank.
    """
    constants = {}

    def constant(match):
        count = match[2].count(",") + bool(match[2])
        return match[1] + constants.setdefault(
            f"int64[{count}] {{}} = {{{{{match[2]}}}}}", f"k{len(constants)}"
        )

    body = re.sub(r"((?<!= )(?:, |\())\[([-\d,]*)\]", constant, body)
    declared = "int64 i0 = {0}, int64 i1 = {1}, float half = {0.5}"
    declared += "".join(f", {text.format(name)}" for text, name in constants.items())
    inputs = f"{x} x, float[m,4,6] z, int64[1] j, bool flag"
    parsed = parse(f"g ({inputs}) => (float y) <{declared}> {{ {body} }}", opset)
    parsed.graph.output[0].ClearField("type")
    return parsed


def typed(body, x="float[n,4,6]", opset=18):
    """Like `untyped`, with the element type and rank that `y` has in a run."""
    parsed = untyped(body, x, opset)
    want = run(parsed, make_feeds(parsed, 0))[0]
    dtype = onnx.helper.np_dtype_to_tensor_dtype(want.dtype)
    parsed.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, [None] * want.ndim))
    return parsed


def in_branch(body, otherwise="q = Neg(x)", result="y"):
    """An If that gives the `p` of one branch or the `q` of the other."""
    return f""" {result} = If(flag) <then_branch = t () => (p) {{ {body} }},
                              else_branch = e () => (q) {{ {otherwise} }}>"""


def fired_on_malformed(source, **options):
    """The rules that fire on a model that onnxruntime rejects."""
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(source, make_feeds(source, 0))
    fired = Fired()
    onnxlathe.optimize(source, observers=[fired], **options)
    return fired.rules
