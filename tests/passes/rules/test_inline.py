import harness
from harness import check

import onnxlathe

HEAD = '<domain: "local", opset_import: ["" : {}, "local" : 1]>'


def calling(call, *functions, opset=18, outputs="float[n] y"):
    """A model whose main graph calls these local functions."""
    text = f"g (float[n] x) => ({outputs}) {{ {call} }}" + "".join(HEAD.format(opset) + f for f in functions)
    return harness.parse(text, local=1)


LEAKY = """f <slope, base: float = 3.0> (v) => (r) { k = Constant<value_float: float = @base>()
    a = LeakyRelu<alpha: float = @slope>(v) r = Sub(a, k) }"""


def test_attributes_come_from_the_call_the_default_or_nowhere():
    result = check(
        calling("a = local.f<slope = 0.5>(x) y = local.f<base = 1.0>(a)", LEAKY),
        "LeakyRelu Sub LeakyRelu Sub",
    )
    assert not result.functions
    assert [len(node.attribute) for node in result.graph.node] == [1, 0, 0, 0]
    assert result.graph.node[1].output == ["a"]


def test_nested_calls_pass_attributes_on():
    outer = "h <s> (v) => (r) { r = local.f<slope: float = @s>(v) }"
    check(calling("y = local.h<s = 0.25>(x)", LEAKY, outer), "LeakyRelu Sub", fires="inline_call")


def test_an_omitted_operand_stays_omitted():
    clip = "f (v, low, high) => (r) { r = Clip(v, low, high) }"
    check(calling("k = Constant<value_float = 0.5>() y = local.f(x, , k)", clip), "Clip")


def test_kept_functions_are_simplified_inside():
    function = "f (v) => (r) { k = Constant<value_float = 1.0>() a = Mul(v, k) r = Sin(a) }"
    check(calling("y = local.f(x)", function), "f Sin", stays="inline_call", keep_functions=True)


def test_another_opset_is_inlined_only_where_it_means_the_same():
    check(calling("y = local.f(x)", "f (v) => (r) { r = Sin(v) }", opset=17), "Sin")
    differs = calling(
        "y = local.f(x)", "f (v) => (r) { r = ReduceMax<axes = [0]>(v) }", opset=17, outputs="float[1] y"
    )
    assert harness.op_types(onnxlathe.optimize(differs)) == ["f", "ReduceMax"]


def test_calls_that_double_at_each_level_stay(caplog):
    functions = ["f0 (v) => (r) { r = Sin(v) }"]
    functions += [f"f{i + 1} (v) => (r) {{ a = local.f{i}(v) r = local.f{i}(a) }}" for i in range(60)]
    result = onnxlathe.optimize(calling("y = local.f60(x)", *functions))
    assert len(result.functions) == 61
    assert "the functions are kept" in caplog.text


def test_inlining_does_not_nest_regions_past_the_limit():
    level = """f{1} (v, c) => (r) {{ r = If(c) <then_branch = t () => (p) {{ p = local.f{0}(v, c) }},
                                                else_branch = e () => (q) {{ q = Cos(v) }}> }}"""
    functions = ["f0 (v, c) => (r) { r = Sin(v) }", *(level.format(i, i + 1) for i in range(40))]
    source = calling("m = ReduceMax(x) c = Cast<to = 9>(m) y = local.f40(x, c)", *functions)
    assert harness.op_types(onnxlathe.optimize(source))[:3] == ["ReduceMax", "Cast", "f40"]


def test_a_cast_to_the_type_of_a_parameter_stays_in_a_function():
    source = calling("y = local.f(x, x)", "f (v, like) => (r) { a = Sin(v) r = CastLike(a, like) }")
    check(source, "f Sin CastLike", keep_functions=True)


def test_an_omitted_result_of_a_call_is_not_computed():
    source = calling('"", y = local.f(x)', "f (v) => (r, s) { r = Sin(v) s = Cos(v) }")
    assert harness.op_types(onnxlathe.optimize(source)) == ["Cos"]


def test_a_call_with_too_many_operands_is_kept():
    text = """<ir_version: 10, opset_import: ["": 18, "f": 1]>
        g (float[2] x) => (float[2] y) { y = f.Twice(x, x) }
        <domain: "f", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }"""
    result = onnxlathe.optimize(harness.parse(text))
    assert [node.op_type for node in result.graph.node] == ["Twice"]
