"""Reading and building the IR."""

import collections

import numpy as np
import onnx
from onnx import TensorProto, helper
from samples import (
    X,
    basic,
    calling,
    defaulted,
    kinds,
    names,
    nested,
    run,
)

from onnxlathe import emit, infer, lower
from onnxlathe.ir import (
    ABSENT,
    Builder,
    DType,
    Function,
    MapType,
    Module,
    Op,
    OpaqueType,
    OptionalType,
    Region,
    SequenceType,
    SparseTensorType,
    Tensor,
    TensorType,
    Value,
    tensor_type,
    verify,
)
from onnxlathe.ir.analysis import Liveness, captures, liveness, operator_counts
from onnxlathe.testing import parse

ROWS = tensor_type(DType.FLOAT, ["n", 4])


def test_regions_ops_and_values():
    module = infer(lower(nested()))
    graph = module.graph
    assert module.opsets[""] == 18 and module.ir_version == 10 and not module.functions
    assert isinstance(graph, Region) and graph.name == "g" and graph.parent is None
    assert names(graph.params) == ["x", "c", "n"] and names(graph.outputs) == ["y"]
    assert [op.kind for op in graph.ops] == ["Relu", "Exp", "Loop"] and len(graph.ops) == 3
    assert {op.kind for op in module.walk()} == {"Relu", "Exp", "Loop", "Identity", "If", "Add", "Constant"}
    assert {region.name for region in module.regions()} == {"g", "body", "yes", "no"}
    loop = graph.ops[-1]
    (body,) = loop.regions
    assert isinstance(loop, Op) and body is loop.attr("body") and body.parent is loop and loop.region is graph
    assert {op.kind for op in body.walk()} == {"Identity", "If", "Add", "Constant"}
    assert (loop.op_type, loop.domain, loop.kind, loop.version) == ("Loop", "", "Loop", 18)
    assert names(loop.operands) == ["n", "c", "x"] and loop.operand(2) is module.value("x")
    assert list(loop.results) == [loop.result] and loop.attr("missing", 5) == 5
    a, t = module.value("a"), module.value("t")
    assert isinstance(a, Value) and (a.name, a.dtype, a.shape, a.rank) == ("a", DType.FLOAT, (2,), 1)
    assert a.type == TensorType(DType.FLOAT, (2,)) and a.region is graph and t.region.name == "yes"
    assert a.producer is a.made_by("Neg", "Relu") is graph.ops[0] and a.made_by("Neg") is None
    assert list(a.users) == [t.producer] and a.sole_user is t.producer and module.value("x").sole_user is None
    assert module.value("x").producer is None and a.tensor is None and not a.is_constant
    a.replace_uses(module.value("x"))
    a.producer.erase()
    assert t.producer.operands[1] is module.value("x") and "Relu" not in kinds(module)
    verify(module)


def test_functions():
    function = lower(calling()).functions["local", "f", ""]
    assert isinstance(function, Function) and (function.domain, function.name) == ("local", "f")
    assert not function.overload and function.opsets[""] == 18 and names(function.body.params) == ["p"]


def test_constants():
    module = lower(basic())
    w = module.value("w")
    assert w.is_constant and isinstance(w.tensor, Tensor) and w.tensor.array().tolist() == [1, 2, 3, 4]
    assert (
        module.graph.initializers[w].array().tolist() == [1, 2, 3, 4]
        and module.value("k").producer.name == "root"
    )
    default = lower(defaulted()).value("w")
    assert default.tensor is None and not default.is_constant and default in default.region.initializers
    tensor = Tensor.of([[1, 2, 3]], DType.INT32)
    assert (tensor.dtype, tuple(tensor.shape), tensor.size, tensor.nbytes) == (DType.INT32, (1, 3), 3, 12)
    assert tensor.array().dtype == np.int32 and Tensor.of(X).dtype == DType.FLOAT


def test_operands_and_attributes():
    (clip,) = lower(parse('g (float[2] x, float m) => (float[2] y) { y = Clip(x, "", m) }')).walk()
    assert clip.operands[1] is ABSENT
    old = parse("g (float[2,1] x) => (float[2] y) { y = Squeeze<axes = [1]>(x) }", opset=11)
    new = parse("g (float[2,1] x) => (float[2] y) <int64[1] a = {1}> { y = Squeeze(x, a) }")
    for proto in (old, new):
        (op,) = lower(proto).walk()
        assert op.has("axes") and list(op.ints("axes")) == [1]
    assert not clip.has("axes")
    (vendor,) = lower(
        parse('g (float[2] x) => (float[2] y) { y = my.Op<i = 2, f = 0.5, s = "t", l = [1, 2]>(x) }', my=3)
    ).walk()
    assert (vendor.kind, vendor.domain, vendor.op_type, vendor.version) == ("my::Op", "my", "Op", 3)
    assert (vendor.attr("i"), vendor.attr("f"), vendor.attr("s"), list(vendor.attr("l"))) == (
        2,
        0.5,
        "t",
        [1, 2],
    )


def test_types():
    for name, number in TensorProto.DataType.items():
        assert not 1 <= number <= 23 or getattr(DType, name) == number
    element = helper.make_tensor_type_proto(1, [2])
    opaque = onnx.TypeProto()
    opaque.opaque_type.domain, opaque.opaque_type.name = "my", "Thing"
    given = [
        element,
        helper.make_sequence_type_proto(element),
        helper.make_optional_type_proto(element),
        helper.make_map_type_proto(7, element),
        opaque,
        helper.make_sparse_tensor_type_proto(1, [2]),
        helper.make_tensor_type_proto(1, None),
    ]
    infos = [helper.make_value_info(f"v{i}", each) for i, each in enumerate(given)]
    *known, sparse, rankless = lower(
        helper.make_model(helper.make_graph([], "g", infos, infos[:1]))
    ).graph.params
    pair = TensorType(DType.FLOAT, (2,))
    types = [
        pair,
        SequenceType(pair),
        OptionalType(pair),
        MapType(DType.INT64, pair),
        OpaqueType("my", "Thing"),
    ]
    assert [value.type for value in known] == types and pair == tensor_type(DType.FLOAT, [2])
    assert (pair.dtype, pair.shape, types[1].element, types[2].element) == (DType.FLOAT, (2,), pair, pair)
    assert (types[3].key, types[3].element, types[4].domain, types[4].name) == (
        DType.INT64,
        pair,
        "my",
        "Thing",
    )
    assert isinstance(sparse.type, SparseTensorType) and rankless.shape is None and rankless.rank is None


def test_symbolic_sizes():
    text = "g (float[b,t,8] x) => (float[?,8] y) { f = Flatten<axis = 2>(x)  y = Concat<axis = 0>(f, f) }"
    module = infer(lower(parse(text)))
    b, t, eight = module.value("x").shape
    assert str(b) == "b" and isinstance(eight, int) and b != t and b + t - t == b
    assert module.value("f").shape == (b * t, 8) and module.value("y").shape[0] == 2 * t * b


def test_building_a_module():
    module = Module.empty(opset=18)
    build = Builder(module)
    assert build.opset == 18
    x, flag = build.input("x", ROWS), build.input("flag", tensor_type(DType.BOOL, []))
    yes, no = build.subgraph("yes"), build.subgraph()
    yes.output(yes.op("Relu", x), type=ROWS)
    no.output(x)
    chosen = build.op("If", flag, then_branch=yes.region, else_branch=no.region)
    build.output(build.op("Clip", chosen, None, build.constant(5, DType.FLOAT, name="top")), "y", ROWS)
    _, where = build.multi("TopK", 2, x, build.constant(np.int64([1])), axis=1)
    build.output(where, name="where", type=tensor_type(DType.INT64, ["n", 1]))
    relu = yes.region.ops[0]
    relu.result.replace_uses(Builder(relu).op("LeakyRelu", x, alpha=0.5))
    relu.erase()
    verify(module)
    proto = emit(module)
    onnx.checker.check_model(proto, full_check=True)
    assert (
        names(proto.graph.output) == ["y", "where"]
        and "top" in names(proto.graph.initializer)
        and yes.region.name == "yes"
    )
    y, where = run(proto, x=X, flag=np.array(True))
    assert (y == np.minimum(np.where(X > 0, X, X / 2), 5)).all() and where.tolist() == [[2], [3]]
    assert (run(proto, x=X, flag=np.array(False))[0] == np.minimum(X, 5)).all()
    Builder(module.graph).output(Builder(module.graph).op("my.domain::Op", x), "z", ROWS)
    assert "my.domain" in module.opsets and emit(module).graph.node[-1].domain == "my.domain"


def test_captures_liveness_and_counts():
    module = infer(lower(nested()))
    found = {region.name: set(names(values)) for region, values in captures(module).items()}
    assert found == {"g": set(), "body": {"a"}, "yes": {"a", "s"}, "no": set()}
    result = liveness(module)
    a, dead = module.value("a"), module.value("dead")
    assert isinstance(result, Liveness) and a in result.live and dead not in result.live
    assert a.producer in result.ops and dead.producer not in result.ops
    assert [tuple(result.ranges[module.value(name)]) for name in "xay"] == [(-1, 2), (0, 2), (2, 3)]
    chain = lower(parse("g (float[8] x) => (float[8] y) { a = Relu(x)  b = Neg(a)  y = Add(a, b) }"))
    assert liveness(infer(chain)).peak_bytes == 96 and not liveness(chain).unsized
    dynamic = infer(lower(basic()))
    assert dynamic.value("r") in liveness(dynamic).unsized
    counts = operator_counts(module)
    assert isinstance(counts, collections.Counter) and counts["", "Add"] == 1 and counts["", "Exp"] == 0
    assert (
        operator_counts(module, reachable=False)["", "Exp"] == 1
        and operator_counts(lower(calling()))["", "Tanh"] == 1
    )
