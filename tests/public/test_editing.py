"""Graph surgery as a user's program: an edit takes effect everywhere, or raises and changes nothing."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxlathe
from onnxlathe import OptionError, emit, infer, optimize
from onnxlathe.ir import ABSENT, Builder, DType, Tensor, tensor_type, verify

X = np.float32([-1, 2])
PAIR = tensor_type(DType.FLOAT, [2])
CHAIN = """g (float[2] x) => (float[2] y) <float[2] w = {1, 1}, float[2] t, float[2] u> {
    t = Mul(x, w)  u = LeakyRelu<alpha = 0.5>(t)  y = Neg(u) }"""
BRANCH = """g (float[2] x, bool c) => (float[2] y) { n = Not(c)  y = If(n) <
    then_branch = a () => (float[2] p) { p = Relu(x) },
    else_branch = b () => (float[2] q) { q = Neg(x) }> }"""
LOOP = """g (float[2] x) => (float[2] y) <int64 n = {3}> { y = Loop(n, "", x) <
    body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t) {
        on = Identity(go)  t = Add(s, x) }> }"""


def lowered(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>'
    return onnxlathe.lower(onnx.parser.parse_model(header + text))


def computes(module, *expected, **feeds):
    """As it is and optimized, with declarations that onnx's own inference accepts."""
    for model in (emit(module), emit(optimize(module, verify_each=True))):
        onnx.checker.check_model(model, full_check=True)
        got = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds or {"x": X})
        assert [each.tolist() for each in got] == list(expected)


def declared(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


@pytest.fixture(params=[lambda module: module, infer], ids=["lowered", "inferred"])
def chain(request):
    return request.param(lowered(CHAIN))


@pytest.mark.parametrize("data", [Tensor.of(np.float32([2, 3])), np.float32([2, 3]), [2, 3]])
def test_a_new_weight(chain, data):
    chain.value("w").tensor = data
    assert chain.graph.initializers[chain.value("w")].array().tolist() == [2, 3]
    computes(chain, [1, -6])


def test_a_weight_of_another_shape(chain):
    chain.graph.initializers.update({chain.value("w"): np.float32([[2], [4]])})
    assert chain.value("u").shape is None and "f32[2]\n  return" not in str(chain)
    computes(chain, [[1, -4], [2, -8]])


def test_a_new_target_of_a_reshape():
    module = infer(lowered("g (float[2] x) => (float[1,2] y) <int64[2] s = {1, 2}> { y = Reshape(x, s) }"))
    module.value("s").tensor = [2, 1]
    computes(module, [[-1], [2]])


def test_the_value_of_a_constant_op():
    module = lowered("g (float[2] x) => (float[2] y) { k = Constant<value_float = 1.0>()  y = Add(x, k) }")
    module.value("k").tensor = np.float32([1, 2])
    computes(module, [0, 4])


def test_a_weight_becomes_an_input_and_a_weight_again(chain):
    chain.graph.params.append(chain.value("w"))
    computes(chain, [1, -6], x=X, w=np.float32([2, 3]))
    chain.graph.params.remove(chain.value("w"))
    assert chain.value("w").is_constant
    computes(chain, [0.5, -2])


def test_another_operator(chain):
    op = chain.value("u").producer
    del op.attrs["alpha"]
    op.op_type = "Abs"
    chain.value("t").producer.kind = "Add"
    computes(chain, [0, -3])


def test_a_vendor_operator_keeps_the_type(chain):
    op = chain.value("u").producer
    op.domain = "other"
    op.op_type = "Leak"
    assert (op.kind, op.version, chain.opsets["other"]) == ("other::Leak", 1, 1)
    assert optimize(chain).value("u").type == PAIR


def test_an_attribute_that_is_an_operand():
    module = lowered("g (float[2] x) => (float[1,2] y) <int64[1] a = {0}> { y = Unsqueeze(x, a) }")
    module.graph.ops[0].set_attr("axes", [1])
    computes(module, [[-1], [2]])


def test_lists_edited_in_place(chain):
    x, t, u = map(chain.value, "xtu")
    t.producer.operands[1] = x
    outputs = chain.graph.outputs
    outputs.append(t)
    outputs += [u]
    del outputs[0]
    outputs.reverse()
    assert [each.name for each in emit(chain).graph.output] == ["u", "t"] and not chain.value("w").users
    computes(chain, [1, 4], [1, 4])


def test_the_names_and_types_of_the_interface(chain):
    (x,), (y,) = chain.graph.params, chain.graph.outputs
    optimize(chain)
    x.name, y.name, x.type = "t", "out", tensor_type(DType.FLOAT, ["n", 2])
    (output,) = emit(chain).graph.output
    assert (output.name, declared(output)) == ("out", ["n", 2])
    computes(chain, [[0.5, -2]] * 3, t=np.stack([X] * 3))


def test_an_inserted_op_changes_the_types_after_it(chain):
    u = chain.value("u")
    build = Builder.after(u.producer)
    column = build.op("Unsqueeze", u, axes=1)
    u.replace_uses(build.op("Cast", column, to=DType.INT32), except_=column.producer)
    computes(chain, [[0], [-2]])


def test_an_edit_that_changes_no_type_keeps_the_declarations():
    text = """g (float[n,2] x) => (float[rows,2] y) <float[2] w = {1, 1}, float[n,2] t, float[n,2] u> {
        t = Mul(x, w)  u = Relu(t)  y = my.Op(u) }"""
    module, before = lowered(text), emit(lowered(text)).graph
    module.value("w").tensor = [2, 3]
    assert (emit(module).graph.output, emit(module).graph.value_info) == (before.output, before.value_info)


def test_the_results_of_if():
    module = lowered(BRANCH)
    op = module.value("y").producer
    module.graph.set_output(0, op.add_result(module.value("x"), module.value("q")))
    op.remove_result(0)
    computes(module, [-1, 2], x=X, c=np.array(False))


def test_the_state_and_rows_of_a_loop():
    module = lowered(LOOP)
    op, build = module.value("y").producer, Builder(module)
    build.output(op.add_result(module.value("t")), "rows")
    param, result = op.add_state(module.value("x"))
    param.region.set_output(2, Builder(param.region).op("Mul", param, 2))
    build.output(result, "doubled")
    op.add_state(module.value("x"))
    op.remove_result(2)
    computes(module, [-4, 8], [[-2, 4], [-3, 6], [-4, 8]], [-8, 16])


def swapped(op, build):
    branches = {"then_branch": op.attr("else_branch"), "else_branch": op.attr("then_branch")}
    return build.op("If", op.operands[0].producer.operands[0], **branches)


def test_regions_move():
    module = lowered(BRANCH)
    op = module.value("y").producer
    op.result.replace_uses(swapped(op, Builder(op)))
    with pytest.raises(onnxlathe.VerifyError, match="erase the op that it was taken from"):
        verify(module)
    op.erase()
    computes(module, [1, -2], x=X, c=np.array(True))


def test_regions_go_back_if_a_rule_gives_up():
    @onnxlathe.rule("If")
    def hesitant(op, build):
        swapped(op, build)

    module = optimize(lowered(BRANCH), rules=hesitant, passes="hesitant")
    computes(module, [1, -2], x=X, c=np.array(True))


def test_a_new_branch():
    module = lowered(BRANCH)
    branch = Builder(module).subgraph()
    branch.output(branch.op("Add", module.value("x"), 1))
    module.value("y").producer.set_attr("else_branch", branch.region)
    computes(module, [0, 3], x=X, c=np.array(True))


def test_the_fields_of_the_model(chain):
    chain.metadata = {"a": "1", "b": "2"}
    chain.metadata["a"] = "é"
    del chain.metadata["b"]
    chain.doc_string, chain.producer_name, chain.producer_version, chain.domain = "d", "p", "1", "org"
    chain.model_version = -3
    chain.opsets[""] = 19
    model = emit(optimize(chain))
    assert (model.doc_string, model.producer_name, model.producer_version, model.domain) == (
        "d",
        "p",
        "1",
        "org",
    )
    again = onnxlathe.lower(model)
    assert (again.metadata, again.model_version, again.doc_string) == ({"a": "é"}, -3, "d")
    assert {op.version for op in chain.walk()} == {again.opsets[""]} == {19}


def leaky(module):
    return module.value("u").producer


REFUSED = {
    "is still read by": lambda m: leaky(m).erase(),
    "is still an output": lambda m: m.value("y").producer.results.clear(),
    "'x' is still read": lambda m: m.graph.params.clear(),
    "'w' is still read": lambda m: m.graph.initializers.pop(m.value("w")),
    "did you mean 'Relu'": lambda m: setattr(leaky(m), "op_type", "Rellu"),
    "no attribute 'alpha'": lambda m: setattr(leaky(m), "op_type", "Relu"),
    "did you mean 'alpha'": lambda m: leaky(m).set_attr("alfa", 1),
    "takes float for 'alpha'": lambda m: leaky(m).attrs.update(alpha="one"),
    "version from its domain": lambda m: setattr(leaky(m), "version", 6),
    "`region` of": lambda m: setattr(leaky(m), "region", None),
    "`producer` of": lambda m: setattr(m.value("u"), "producer", None),
    "expected a Value": lambda m: leaky(m).operands.__setitem__(0, 1.0),
    "is a copy": lambda m: m.graph.ops.remove(leaky(m)),
    "computes this value": lambda m: setattr(m.value("t"), "tensor", X),
    "is an input": lambda m: setattr(m.value("x"), "tensor", X),
    "not of that type": lambda m: setattr(m.value("w"), "type", tensor_type(DType.FLOAT, [3])),
    "gives f32, not i64": lambda m: setattr(m.value("y"), "type", tensor_type(DType.INT64, [2])),
    "is not a type": lambda m: setattr(m.value("x"), "type", DType.FLOAT),
    "is named 'y'": lambda m: setattr(m.value("x"), "name", "y"),
    "is named 'x'": lambda m: m.graph.set_output(0, m.value("t"), name="x"),
    "no output 1": lambda m: m.graph.set_output(1, m.value("t")),
    "all omitted operands": lambda m: setattr(ABSENT, "name", "a"),
    "must be text": lambda m: setattr(m, "metadata", {"a": "1", "b": 2}),
    "differs at opset 6": lambda m: m.opsets.update({"": 6}),
    "needs the opset": lambda m: m.opsets.clear(),
    "was added in opset 20": lambda m: Builder(m).op("Gelu", m.value("x")),
    "takes 2 operands, not 3": lambda m: Builder(m).op("Add", m.value("x"), 1, 2),
    "did you mean 'axes'": lambda m: Builder(m).op("ReduceSum", m.value("x"), axis=[0]),
    "needs the attribute 'to'": lambda m: Builder(m).op("Cast", 1.0),
    "does not fit i64": lambda m: Builder(m).op("Reshape", m.value("x"), [1.5]),
    "needs f32 as operand 1": lambda m: Builder(m).op("Add", m.value("x"), Tensor.of([1])),
    "cannot move": lambda m: Builder(m).op("other::Op", 1, body=m.graph),
}


@pytest.mark.parametrize(("message", "edit"), REFUSED.items(), ids=REFUSED)
def test_a_refused_edit_changes_nothing(chain, message, edit):
    before = emit(chain), str(chain)
    with pytest.raises(OptionError, match=message):
        edit(chain)
    assert (emit(chain), str(chain)) == before


BROKEN = {
    "not defined before": lambda m: leaky(m).set_operand(0, m.value("y")),
    "takes 1 operands, not 2": lambda m: leaky(m).operands.append(m.value("x")),
    "needs f32 as operand 1": lambda m: setattr(m.value("w"), "tensor", np.float64([1, 2])),
}


@pytest.mark.parametrize(("message", "edit"), BROKEN.items(), ids=BROKEN)
def test_an_unfinished_edit_goes_no_further(chain, message, edit, tmp_path):
    edit(chain)
    for use in (emit, optimize, lambda module: onnxlathe.save(module, tmp_path / "m.onnx")):
        with pytest.raises(onnxlathe.VerifyError, match=message):
            use(chain)
    assert not list(tmp_path.iterdir())


def test_a_branch_with_an_output_too_many_is_not_written():
    module = lowered(BRANCH)
    module.value("p").region.outputs.append(module.value("x"))
    with pytest.raises(onnxlathe.SaveError, match="must return 1"):
        emit(module)


def test_python_values_take_the_types_of_the_schema():
    module = lowered("g (double[2] x) => (double[2] y) { t = Neg(x)  y = Neg(t) }")
    build = Builder(module)
    scaled = build.op("Mul", 0.1, module.value("t"), name="tenth")
    chosen = build.op("Where", [True, False], scaled, np.float32(7))
    module.graph.set_output(0, build.op("Clip", build.op("Gather", chosen, [1, 0]), max=5))
    assert scaled.producer.name == "tenth"
    computes(module, [5, 0.1], x=np.float64(X))


def test_a_number_beside_a_value_of_unknown_type(chain):
    unknown = Builder(chain).op("my::Op", chain.value("x"))
    assert Builder(chain).op("Add", unknown, 1).producer.operands[1].made_by("CastLike")
    old = lowered(CHAIN, opset=13)
    with pytest.raises(OptionError, match="of unknown type"):
        Builder(old).op("Add", Builder(old).op("my::Op"), 1)


def test_a_vendor_op(chain):
    made = Builder.after(leaky(chain)).op("my::Op", chain.value("u"), name="mine", result_type=PAIR)
    chain.value("y").producer.set_operand(0, made)
    assert dict(made.producer.attrs) == {"name": "mine"}
    assert len(emit(chain).graph.value_info) == 3
    assert optimize(chain).value("y").producer.operands[0].type == PAIR


def test_verify_each_checks_types():
    @onnxlathe.module_pass()
    def wrong(module):
        output = module.graph.outputs[0]
        module.graph.terminator.raw_set_operand(0, Builder(module).op("Cast", output, to=DType.INT64))

    with pytest.raises(onnxlathe.VerifyError, match="wrong type"):
        optimize(lowered(CHAIN.replace("{1, 1}", "{2, 3}")), rules=wrong, verify_each=True)


def test_sizes_in_bytes():
    module = infer(
        lowered("g (float[n,2] x, int4[3] k, string[2] s, float[] r) => (float[n,2] y) { y = Neg(x) }")
    )
    x, k, s, rankless = module.graph.params
    assert (x.nbytes, k.nbytes, s.nbytes, rankless.nbytes) == (8 * x.shape[0], 2, None, None)


def test_printing_an_op_and_a_region():
    op = lowered(BRANCH).value("y").producer
    assert str(op).startswith("%y = If(%n)") and "  %q = Neg(%x)" in str(op)
    assert str(op.attr("then_branch")) == "graph a() {\n  %p = Relu(%x) : f32[2]\n  return %p\n}"


CALLED = """g (float[2] x) => (float[2] y) { y = my.f<k = 0.5>(x) }
    <domain: "my", opset_import: ["": 18]> f <k> (p) => (q) { q = LeakyRelu<alpha: float = @k>(p) }"""


def test_a_whole_number_replaces_a_float_reference():
    module = lowered(CALLED)
    module.functions["my", "f", ""].body.ops[0].set_attr("alpha", 2)
    computes(module, [-2, 2])


def test_the_attributes_of_a_call_get_the_kinds_that_the_function_reads():
    module = lowered(CALLED)
    module.graph.ops[0].attrs["k"] = 2
    module.graph.set_output(0, Builder(module).op("my::f", module.value("y"), k=3))
    computes(module, [-6, 2])


def test_a_float_attribute_of_a_vendor_op_stays_a_float():
    module = lowered("g (float[2] x) => (float[2] y) { y = my.Op<scale = 0.5, mode = 1>(x) }")
    module.graph.ops[0].attrs.update(scale=2, mode="fast")
    assert [(each.f, each.s) for each in emit(module).graph.node[0].attribute] == [(2, b""), (0, b"fast")]


def test_a_function_that_reads_the_main_graph_is_named():
    module = lowered(CALLED)
    module.functions["my", "f", ""].body.ops[0].set_operand(0, module.value("x"))
    with pytest.raises(onnxlathe.VerifyError, match="LeakyRelu 'q' reads 'x'"):
        verify(module)


@pytest.mark.parametrize("trips, stack", [(0, []), (2, [[-1, 2], [-2, 4]])])
def test_a_new_stack_of_a_loop_with_unknown_trips_can_be_an_output(trips, stack):
    module = lowered(LOOP.replace("x) =>", "x, int64 n) =>").replace("<int64 n = {3}>", ""))
    Builder(module).output(module.value("y").producer.add_result(module.value("s")), "stack")
    computes(module, (X * (trips + 1)).tolist(), stack, x=X, n=np.array(trips))


def test_a_stack_that_replaces_an_output_brings_its_rank():
    module = lowered(LOOP.replace("x) =>", "x, int64 n) =>").replace("<int64 n = {3}>", ""))
    module.graph.set_output(0, module.value("y").producer.add_result(module.value("s")))
    computes(module, [[-1, 2], [-2, 4]], x=X, n=np.array(2))


def test_an_op_with_a_reference_refuses_an_unknown_attribute():
    with pytest.raises(OptionError, match="no attribute 'alhpa'"):
        lowered(CALLED).functions["my", "f", ""].body.ops[0].set_attr("alhpa", 2.0)


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda module, x: module.graph.ops[0].operands.append(x), "takes 1 value"),
        (lambda module, x: Builder(module).op("my::f", x, x, k=1), "takes 1 value"),
        (lambda module, x: Builder(module).multi("my::f", 2, x, k=1), "returns 1 value"),
    ],
)
def test_a_call_must_fit_its_function(edit, message):
    module = lowered(CALLED)
    edit(module, module.value("x"))
    with pytest.raises(onnxlathe.VerifyError, match=message):
        verify(module)


def test_a_function_can_return_its_parameter():
    module = lowered(CALLED)
    body = module.functions["my", "f", ""].body
    body.outputs.append(body.params[0])
    Builder(module).output(module.graph.ops[0].add_result(), "same")
    computes(module, [-0.5, 2], [-1, 2])
