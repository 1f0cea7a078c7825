"""An edit that makes an op impossible is not written, and a fault that the model had stays as it is."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxlathe
from onnxlathe import OptionError, SaveError, VerifyError, emit, infer, optimize
from onnxlathe.ir import Builder, DType, Module, Value, tensor_type, verify

CHAIN = """g (float[n,4] x) => (float[n,4] y) <float[4] b = {1,2,3,4}> {
    a = Sin(x)  c = Add(a, b)  r = LeakyRelu<alpha = 0.5>(c)  y = Softmax(r) }"""
CALL = """g (float[n,4] x) => (float[n,4] y) <float[4] b = {1,2,3,4}> { y = my.F(x, b) }
    <domain: "my", opset_import: ["": 18]> F (p, q) => (r) { s = Add(p, q)  r = Softmax(s) }"""
LOOP = """g (float[n,4] x, int64 k) => (float[n,4] y) <float[4] b = {1,2,3,4}> { y = Loop(k, "", x) <
    body = l (int64 i, bool go, float[n,4] s) => (bool on, float[n,4] t) {
        on = Identity(go)  t = Add(x, b) }> }"""
BRANCH = """g (float[n,4] x, bool k) => (float[n,4] y) <float[4] b = {1,2,3,4}> { y = If(k) <
    then_branch = t () => (float[n,4] p) { p = Add(x, b) },
    else_branch = e () => (float[n,4] q) { q = Neg(x) }> }"""


def lowered(text):
    return onnxlathe.lower(
        onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18, "my": 1]>' + text)
    )


def ones(*shape):
    return np.ones(shape, np.float32)


def first(module, op_type):
    return next(op for op in module.walk() if op.op_type == op_type)


def image():
    module = Module.empty(opset=18)
    return module, Builder(module).input("x", tensor_type(DType.FLOAT, [1, 3, 8, 8]))


@pytest.mark.parametrize("text", [CHAIN, CALL, LOOP, BRANCH], ids=["chain", "call", "loop", "branch"])
@pytest.mark.parametrize("look", [lambda module: module, infer, Module.copy], ids=["now", "infer", "copy"])
def test_a_weight_of_the_wrong_shape_is_refused_until_it_is_mended(tmp_path, text, look):
    module = lowered(text)
    module.value("b").tensor = ones(5)
    module = look(module)
    with pytest.raises(SaveError, match=r"Add.*4 and 5"):
        emit(module)
    with pytest.raises(SaveError, match=r"Add.*4 and 5"):
        onnxlathe.save(module, tmp_path / "out.onnx")
    with pytest.raises(VerifyError, match=r"Add.*4 and 5"):
        optimize(module)
    assert not list(tmp_path.iterdir())
    module.value("b").tensor = ones(1, 4)
    onnx.checker.check_model(emit(module), full_check=True)


@pytest.mark.parametrize(
    ("kind", "weights", "wrong", "right"),
    [
        ("Softmax", [], {"axis": 4}, {"axis": 3}),
        ("LpNormalization", [], {"axis": 4}, {"axis": 3}),
        ("Transpose", [], {"perm": [0, 0, 1, 2]}, {"perm": [3, 0, 1, 2]}),
        ("Reshape", [], {"shape": [7, -1]}, {"shape": [8, -1]}),
        ("Pad", [[1] * 8], {"mode": "mirror"}, {"mode": "edge"}),
        ("Conv", [ones(2, 3, 3, 3)], {"strides": [0, 1]}, {"strides": [2, 1]}),
        ("Conv", [ones(2, 3, 3, 3)], {"kernel_shape": [2, 2]}, {"kernel_shape": [3, 3]}),
        ("Conv", [ones(2, 3, 3, 3)], {"auto_pad": "SAME"}, {"auto_pad": "SAME_UPPER"}),
    ],
)
@pytest.mark.parametrize("infers", [False, True])
def test_an_impossible_attribute_is_refused(kind, weights, wrong, right, infers):
    module, x = image()
    y = Builder(module).op(kind, x, *weights, **wrong)
    Builder(module).output(y, "y")
    for attributes in (wrong, right, wrong):
        y.producer.attrs.update(attributes)
        if infers:
            infer(module)
        if attributes is right:
            onnxruntime.InferenceSession(emit(module).SerializeToString()).run(None, {"x": ones(1, 3, 8, 8)})
            continue
        with pytest.raises(SaveError, match=kind):
            emit(module)


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [
        ("Conv", [ones(2, 3, 1, 1), ones(3)], [ones(2, 3, 1, 1), ones(2)]),
        ("ConvTranspose", [ones(3, 2, 1, 1), ones(3)], [ones(3, 2, 1, 1), ones(2)]),
        ("InstanceNormalization", [ones(3), ones(2)], [ones(3), ones(3)]),
        ("LayerNormalization", [ones(3)], [ones(8)]),
        ("PRelu", [ones(3)], [ones(3, 1, 1)]),
        ("QuantizeLinear", [ones(8)], [ones(3)]),
        ("CumSum", [4], [3]),
    ],
)
def test_weights_that_only_the_kernel_checks(kind, wrong, right):
    module, x = image()
    unused = Builder(module).op(kind, x, *wrong)
    with pytest.raises(SaveError, match=kind):
        emit(module)
    unused.producer.erase()
    Builder(module).output(Builder(module).op(kind, x, *right), "y")
    onnxruntime.InferenceSession(emit(module).SerializeToString()).run(None, {"x": ones(1, 3, 8, 8)})


def test_an_impossible_type_is_refused():
    module = lowered(CHAIN)
    module.value("c").type = tensor_type(DType.FLOAT, ["n", 5])
    for _ in range(2):
        with pytest.raises(
            SaveError, match=r"given to 'c' is impossible, since Add gives the shape \[n, 4\]"
        ):
            emit(module)
    module.value("c").type = tensor_type(DType.FLOAT, ["n", 4])
    emit(module)
    Builder(module).output(Builder(module).op("Neg", module.value("c")), "z", tensor_type(DType.FLOAT, [4]))
    with pytest.raises(SaveError, match="Neg gives the shape"):
        emit(module)


def test_an_edit_in_a_function_is_checked_at_its_calls():
    module = lowered(CALL)
    first(module, "Softmax").set_attr("axis", 2)
    with pytest.raises(SaveError, match="axis"):
        emit(module)


def test_an_inlined_model_must_fit_its_arguments():
    module, x = image()
    guest = lowered("g (float[a,b,c,d] x) => (float[a,b,c,d] y) <float[2] w = {1,2}> { y = Add(x, w) }")
    Builder(module).inline(guest, {"x": x})
    with pytest.raises(SaveError, match="8 and 2"):
        emit(module)


@pytest.mark.parametrize("fault", ["Softmax<axis = 5>(r)", "Concat<axis = 0>(r, b)", "MaxPool(r)"])
def test_a_fault_of_the_source_is_written_before_and_after_edits(fault):
    text = CHAIN.replace("Softmax(r)", fault)
    module = lowered(text)
    assert emit(infer(lowered(text))) == emit(module)
    for _ in range(2):
        module.value("b").tensor = ones(4)
        first(module, "LeakyRelu").set_attr("alpha", 0.25)
        r = module.value("r")
        negated = Builder.after(r.producer).op("Neg", r)
        r.replace_uses(negated, except_=negated.producer)
        assert emit(module).graph.node[-1].op_type == first(module, fault.split("(")[0].split("<")[0]).op_type
    module.value("b").tensor = ones(5)
    with pytest.raises(SaveError, match="Add"):
        emit(module)


def test_a_new_input_shape_may_rule_out_a_branch():
    module = lowered(BRANCH)
    module.value("x").type = tensor_type(DType.FLOAT, ["n", 5])
    emit(module)


@pytest.mark.parametrize(
    "edit",
    [lambda ops: ops.sort(key=id), lambda ops: ops.reverse(), lambda ops: ops.pop(), lambda ops: ops.clear()],
)
def test_a_list_that_is_only_a_copy_refuses_edits(edit):
    module = lowered(CHAIN)
    for ops in (module.graph.ops, module.value("a").users):
        with pytest.raises(OptionError, match="is a copy"):
            edit(ops)


def test_shallow_copies_do_not_write_through():
    module = lowered(CALL)
    before, op = emit(module), first(module, "Softmax")
    copy.copy(op.attrs)["axis"] = 0
    copy.copy(module.metadata)["key"] = "value"
    for held in (op.operands, module.graph.outputs, module.graph.initializers, module.opsets):
        copy.copy(held).clear()
    for part in (op, op.result, module.graph, *module.functions.values()):
        with pytest.raises(OptionError, match="shallow copy"):
            copy.copy(part)
    assert emit(module) == before


@pytest.mark.parametrize("module_first", [True, False])
@pytest.mark.parametrize("text", [CALL, BRANCH], ids=["call", "branch"])
def test_deepcopy_keeps_parts_with_their_module(text, module_first):
    def parts(module):
        op = first(module, "Add")
        return [op, op.result, op.region, module.value("b"), *module.functions.values()]

    module = lowered(text)
    if module_first:
        other, copied = copy.deepcopy((module, parts(module)))
    else:
        copied, other = copy.deepcopy((parts(module), module))
    assert copied == parts(other) and not set(copied) & set(parts(module))
    assert emit(other) == emit(module)


def test_deepcopy_of_a_value_does_not_recurse_along_the_graph():
    module, value = image()
    for _ in range(3000):
        value = Builder(module).op("Neg", value)
    assert len(copy.deepcopy(value).region.ops) == 3000


def test_messages_identify_what_has_no_name():
    module = lowered(CHAIN)
    build, c = Builder(module), module.value("c")
    with pytest.raises(OptionError, match=r"an unnamed constant of the shape \[2\] holds"):
        build.constant(ones(2)).type = tensor_type(DType.FLOAT, [3])
    with pytest.raises(OptionError, match="an unnamed value was erased or never added"):
        build.op("Neg", Value())
    yes, no = build.subgraph(), build.subgraph()
    yes.output(c)
    choice = build.op("If", build.constant(True), then_branch=yes.region, else_branch=no.region)
    with pytest.raises(VerifyError, match="the else_branch of If returns 0"):
        verify(module)
    choice.producer.erase()
    c.replace_uses(Builder.after(c.producer).op("Relu", c))
    with pytest.raises(VerifyError, match="Relu reads the result of Relu, which"):
        verify(module)
