"""Copying, inlining, cloning and outlining, as a user's program."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxlathe
from onnxlathe import OptionError, emit, infer, optimize
from onnxlathe.ir import Builder, DType, Module, tensor_type

X = np.float32([-1, 2])
RELU = "g (float[2] x) => (float[2] y) { [n] t = Relu(x)  y = Identity(t) }"
SCALED = "g (float[2] x) => (float[2] y) <float[2] w = {5, 6}> { [n] t = Mul(x, w)  y = Identity(t) }"
SUMMED = "g (float[2] x) => (float[2] y) { s = ReduceSum<axes = [0]>(x)  y = Add(x, s) }"
MISH = "g (float[2] x) => (float[2] y) { m = Mish(x)  y = Sign(m) }"
DIAMOND = """g (float[2] x) => (float[2] y) <float[2] w = {5, 6}> {
    a = Mul(x, w)  b = Neg(a)  c = Relu(a)  y = Add(b, c) }"""
BRANCH = """g (float[2] x) => (float[2] y) <bool c = {1}> { t = Neg(x)  y = If(c) <
    then_branch = a () => (float[2] p) <float[2] k = {2, 3}> { [m] p = Mul(t, k) },
    else_branch = b () => (float[2] q) { q = Add(t, x) }> }"""


def calling(body):
    return f"""g (float[2] x) => (float[2] y) {{ y = my.F(x) }}
        <domain: "my", opset_import: ["": 18]> F (a) => (b) {{ b = {body}(a) }}"""


def lowered(text, opset=18, more='"my": 1'):
    header = f'<ir_version: 10, opset_import: ["": {opset}, {more}]>'
    return onnxlathe.lower(onnx.parser.parse_model(header + text))


def run(model, **feeds):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, feeds or {"x": X})[0].tolist()


def computes(module, expected, **feeds):
    for model in (emit(module), emit(optimize(module.copy(), verify_each=True))):
        onnx.checker.check_model(model, full_check=True)
        assert run(model, **feeds) == expected


def append(module, other):
    (result,) = Builder(module).inline(other, {"x": module.graph.outputs[0]})
    module.graph.set_output(0, result)
    return module


def stored(path, factor, external):
    module = Module.empty(opset=18)
    build = Builder(module)
    x = build.input("x", tensor_type(DType.FLOAT, [4096]))
    build.output(build.op("Mul", x, np.full(4096, factor, np.float32)), "y")
    onnxlathe.save(module, path, external_data=external)
    return onnxlathe.load(path)


@pytest.mark.parametrize("duplicate", [Module.copy, copy.copy, copy.deepcopy])
@pytest.mark.parametrize("text", [BRANCH, calling("Neg")])
def test_a_copy_has_the_pending_edits_and_goes_its_own_way(duplicate, text):
    module = lowered(text)
    module.graph.set_output(0, Builder(module).op("Cast", module.graph.outputs[0], to=DType.DOUBLE))
    twin = duplicate(module)
    before = emit(twin)
    assert before.graph.output[0].type.tensor_type.elem_type == DType.DOUBLE
    twin.metadata["a"] = "b"
    optimize(twin)
    assert emit(module) == before


def test_a_long_chain_is_copied():
    module = lowered(RELU)
    build, value = Builder(module), module.graph.outputs[0]
    for _ in range(3000):
        value = build.op("Neg", value)
    module.graph.set_output(0, value)
    assert emit(module.copy()) == emit(module)


@pytest.mark.parametrize("external", [False, True])
def test_a_copy_outlives_the_saving_of_its_twin_over_the_source(tmp_path, external):
    module = stored(tmp_path / "m.onnx", 2, external)
    twin = module.copy()
    (weight,) = twin.graph.initializers
    weight.tensor = np.full(4096, 3, np.float32)
    onnxlathe.save(twin, tmp_path / "m.onnx")
    assert run(emit(module), x=np.ones(4096, np.float32)) == [2] * 4096


def test_a_model_is_inlined_twice_under_clashing_names_and_stays_as_it_was():
    other = lowered(SCALED)
    before = emit(other)
    module = append(append(lowered(RELU), other), other)
    computes(module, [0, 72])
    assert emit(other) == before and module.value("t").producer.kind == "Relu"


def test_a_model_is_inlined_into_itself():
    module = lowered(BRANCH)
    computes(append(module, module), [-4, 18])


@pytest.mark.parametrize(
    ("first", "second", "expected"), [((SUMMED, 11), (MISH, 18), [0, 1]), ((MISH, 18), (SUMMED, 11), [-1, 1])]
)
def test_the_lower_opset_is_raised(first, second, expected):
    module = append(lowered(*first), lowered(*second))
    assert module.opsets[""] == 18
    computes(module, expected)


def test_inlining_into_a_subgraph_converts_its_unfinished_sibling():
    module = lowered(RELU, 11)
    build, (x,) = Builder(module), module.graph.params
    yes, no = build.subgraph(), build.subgraph()
    no.output(no.op("Add", x, no.op("ReduceSum", x, axes=[0])))
    yes.output(*yes.inline(lowered(MISH), {"x": x}))
    flag = build.input("c", tensor_type(DType.BOOL, []))
    module.graph.set_output(0, build.op("If", flag, then_branch=yes.region, else_branch=no.region))
    computes(module, [-1, 1], x=X, c=np.array(True))
    computes(module, [0, 3], x=X, c=np.array(False))


def test_functions_of_one_name_stay_apart():
    module = append(lowered(calling("Neg")), lowered(calling("Relu")))
    assert len(module.functions) == 2
    computes(module, [1, 0])


@pytest.mark.parametrize(("given", "expected"), [({}, [-5, 12]), ({"w": [2, 3]}, [-2, 6])])
def test_an_input_with_a_default_may_be_left_out(given, expected):
    other = lowered("g (float[2] x, float[2] w = {5, 6}) => (float[2] y) { y = Mul(x, w) }")
    module = lowered(RELU)
    module.graph.set_output(0, *Builder(module).inline(other, {"x": module.value("x"), **given}))
    computes(module, expected)


def test_the_names_of_sizes_do_not_carry_over():
    module = lowered("g (float[n] x) => (float[m] y) { y = Concat<axis = 0>(x, x) }")
    append(module, lowered("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    assert emit(module).graph.output[0].type.tensor_type.shape.dim[0].dim_param != "n"
    computes(module, [1, -2, 1, -2])


@pytest.mark.parametrize(
    ("other", "name", "message"),
    [
        ((SCALED,), "z", "no input 'z'"),
        (("g (float[2] x, float[2] b) => (float[2] y) { y = Add(x, b) }",), "x", "no default"),
        ((RELU.replace("float", "double"),), "x", "add a Cast"),
        ((RELU.replace("[2]", "[3]"),), "x", "reshape it"),
        (("g (float[2] x) => (float[2] y) { y = my.Op(x) }", 18, '"my": 2'), "x", "the same opset"),
    ],
)
def test_a_refused_inlining_changes_nothing(other, name, message):
    module = lowered("g (float[2] x) => (float[2] y) { y = my.Op(x) }", 13)
    before = emit(module)
    with pytest.raises(OptionError, match=message):
        Builder(module).inline(lowered(*other), {name: module.value("x")})
    assert emit(module) == before


@pytest.mark.parametrize(
    ("other", "expected"), [((SUMMED, 11), [0, 3]), ((calling("Neg"),), [1, -2]), ((BRANCH,), [2, -6])]
)
def test_a_rule_inlines_a_model(other, expected):
    swap = onnxlathe.rule("Relu")(lambda op, build: build.inline(lowered(*other), {"x": op.operands[0]}))
    computes(optimize(lowered(RELU), rules=swap, verify_each=True), expected)


def test_a_rule_cannot_raise_the_opset():
    swap = onnxlathe.rule("Relu")(lambda op, build: build.inline(lowered(MISH), {"x": op.operands[0]}))
    with pytest.raises(onnxlathe.Error, match="target_opset"):
        optimize(lowered(RELU, 13), rules=swap)


def test_the_data_of_an_inlined_model_is_not_overwritten(tmp_path):
    module = append(stored(tmp_path / "a.onnx", 2, False), stored(tmp_path / "b.onnx", 3, True))
    with pytest.raises(onnxlathe.SaveError, match="data file"):
        onnxlathe.save(module, tmp_path / "b.onnx.data")
    for name in ("b.onnx", "c.onnx"):
        onnxlathe.save(module, tmp_path / name)
        assert run(tmp_path / name, x=np.ones(4096, np.float32)) == [6] * 4096
    with pytest.raises(OptionError, match="were not read"):
        append(module, onnxlathe.load(tmp_path / "c.onnx", external_data=False))


def test_a_clone_has_regions_of_its_own_and_may_capture_other_values():
    module = lowered(BRANCH)
    build, y = Builder(module), module.value("y")
    longer = build.op("Concat", y, y, axis=0)
    again = build.clone(y.producer, {module.value("t"): y})
    module.graph.set_output(0, build.op("Concat", again.result, longer, axis=0))
    computes(module, [4, -18, 2, -6, 2, -6])


def test_a_clone_takes_other_operands():
    module = infer(lowered(SCALED))
    build, product = Builder(module), module.value("t").producer
    with pytest.raises(OptionError, match="Mul"):
        build.clone(product, [module.value("x")])
    module.graph.set_output(0, build.clone(product, [module.value("t"), [[2], [3]]]).result)
    computes(module, [[-10, 24], [-15, 36]])


def test_a_rule_clones_an_op():
    @onnxlathe.rule("Abs")
    def past_negation(op, build):
        negation = op.operands[0].made_by("Neg")
        return negation and build.clone(op, negation.operands).results

    module = lowered("g (float[2] x) => (float[2] y) { t = Neg(x)  y = Abs(t) }")
    computes(optimize(module, rules=past_negation, passes="past_negation"), [1, 2])
    assert [op.kind for op in module.graph.ops] == ["Abs"]


def test_outlining_leaves_weights_outside_and_moves_other_readers_behind_the_call():
    module = lowered(DIAMOND)
    a, _, c, _ = module.graph.ops
    call = module.outline([c, a], "blocks::Scaled")
    assert [value.name for value in [*call.operands, *call.results]] == ["x", "w", "a", "c"]
    assert [op.op_type for op in module.graph.ops] == ["Scaled", "Neg", "Add"]
    computes(module, [5, 0])


def test_outlining_passes_on_captures_and_the_weights_of_subgraphs():
    module = lowered(BRANCH)
    call = module.outline(module.value("y").producer, "my::Choice")
    assert {value.name for value in call.operands} == {"c", "t", "k", "x"}
    computes(module, [2, -6])


def test_outlining_inside_a_subgraph():
    module = lowered(BRANCH)
    module.outline(module.value("p").producer, "my::Product")
    computes(module, [2, -6])


@pytest.mark.parametrize(
    ("chosen", "kind", "message"),
    [("ay", "my::F", "not convex"), ("", "my::F", "nothing"), ("a", "F", "domain")],
)
def test_a_refused_outlining_changes_nothing(chosen, kind, message):
    module = lowered(DIAMOND)
    before = emit(module)
    with pytest.raises(OptionError, match=message):
        module.outline([module.value(name).producer for name in chosen], kind)
    assert emit(module) == before


def test_an_edit_of_a_function_reaches_the_declarations_of_its_callers():
    module = lowered(calling("Neg"))
    (function,) = module.functions.values()
    build, (result,) = Builder(function.body), function.body.outputs
    function.body.set_output(0, build.op("Cast", build.op("Unsqueeze", result, axes=[0]), to=DType.INT32))
    computes(module, [[1, -2]])


def test_a_replacement_of_unknown_shape_leaves_no_stale_shape_behind():
    module = infer(lowered(RELU))
    for length in (4, 8):
        y = module.graph.outputs[0]
        old = y.producer.operands[0]
        y.producer.set_operand(0, Builder(y.producer).op("Concat", old, old, axis=0))
        assert y.shape is None
        assert infer(module).graph.outputs[0].shape == (length,)


def test_an_opset_cannot_be_assigned_past_a_change_of_meaning():
    text = "g (float[1,1,2,2] x, float[1,1,1,2] at) => (float[1,1,1,1] y)"
    text += '{ y = GridSample<mode = "bilinear">(x, at) }'
    with pytest.raises(OptionError, match="target_opset"):
        lowered(text, 16).opsets[""] = 20
