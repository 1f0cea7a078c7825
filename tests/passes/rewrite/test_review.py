"""The promises that the driver holds every rule to: rounding before a step, schemas, narrow types."""

import numpy as np
import onnx
import pytest
from harness import check, op_types, parse, run
from layer_models import model

import onnxlathe
from onnxlathe.debug import Stats

WHOLE = [{"x": np.arange(1, 4097, dtype=np.float32)}]
# x / 49 * 49 is below x for some whole numbers, while the merged factor is 1.
CHAIN = "a = Div(x, #49); b = Mul(a, #147); "


@pytest.mark.parametrize(
    "step",
    [
        "y = Floor(b)",
        "y = Ceil(b)",
        "h = Sub(b, #0.5); y = Round(h)",
        "y = Cast<to=7>(b)",
        "y = CastLike(b, @1)",
        "y = Mod<fmod=1>(b, #3)",
        "t = Mul(x, #3); d = Sub(b, t); y = Sign(d)",
        "t = Mul(x, #3); d = Sub(b, t); y = Cast<to=9>(d)",
        "t = Mul(x, #3); y = Less(b, t)",
        "t = Mul(x, #3); y = Equal(b, t)",
        "r = Reshape(b, @[64,-1]); m = ReduceMin(r, @[1]); y = Floor(m)",
        "r = Relu(b); c = Concat<axis=0>(r, x); d = Cast<to=11>(c); y = Floor(d)",
        "s = SequenceConstruct(b, x); i = SequenceLength(s); j = Sub(i, @2);"
        "e = SequenceAt(s, j); y = Floor(e)",
    ],
)
def test_arithmetic_before_a_step_keeps_its_bits(step):
    source = model("x[n]", CHAIN + step)
    result = check(source, stays="constant_chain", feeds=WHOLE)
    assert np.array_equal(run(result, WHOLE[0])[0], run(source, WHOLE[0])[0])


@pytest.mark.parametrize(
    "rest",
    [
        "y = Tanh(b)",
        "s = Softmax(b); y = Greater(s, #2)",
        "s = ReduceSum(b); y = Less(s, #0)",
        "y = ArgMax(b)",
        "s = Shape(b); f = Cast<to=1>(s); g = Floor(f); y = Add(b, g)",
        "c = Cast<to=11>(b); y = Tanh(c)",
    ],
)
def test_the_cone_ends_at_a_layer_and_starts_only_at_a_step(rest):
    check(model("x[n]", CHAIN + rest), fires="constant_chain", feeds=WHOLE)


SCALED = "<float p = {49}, float q = {147}, int64 two = {2}, bool go = {1}>"
BEFORE = "a = Div(x, p) b = Mul(a, q)"


@pytest.mark.parametrize(
    "body",
    [
        f"{BEFORE} y = If(c) <then_branch = t () => (float[] u) {{ u = Floor(b) }},"
        " else_branch = e () => (float[] v) { v = Neg(x) }>",
        f"r = If(c) <then_branch = t () => (float[] b) {{ {BEFORE} }},"
        " else_branch = e () => (float[] v) { v = Neg(x) }> y = Floor(r)",
        f"{BEFORE} y = Loop(two, go, b) <body = l (int64 i, bool k, float[] s) => (bool m, float[] t)"
        " { m = Identity(k) t = Floor(s) }>",
        "r, f = Loop(two, go, x) <body = l (int64 i, bool k, float[] s) => (bool m, float[] b, float[] w)"
        " { m = Identity(k) w = Floor(s) a = Div(s, p) b = Mul(a, q) }>"
        " y = ReduceMax <axes = [0], keepdims = 0> (f)",
    ],
)
def test_the_cone_crosses_the_edges_of_regions(body):
    text = f"g (float[n] x, bool c) => (float[?] y) {SCALED} {{ {body} }}"
    check(text, stays="constant_chain", opset=17, feeds=[WHOLE[0] | {"c": np.array(True)}])


def test_the_cone_enters_functions_that_stay():
    text = f"""<ir_version: 10, opset_import: ["": 18, "l": 1]>
        g (float[n] x) => (float[?] y) {SCALED} {{ {BEFORE} y = l.Down(b) }}
        <domain: "l", opset_import: ["": 18]> Down (v) => (w) {{ w = Floor(v) }}"""
    check(text, stays="constant_chain", feeds=WHOLE, keep_functions=True)


def test_a_scale_does_not_pass_a_matrix_product_into_the_cone():
    body = "s = Mul(x, #0.3); m = MatMul(s, z); t = Mul(m, #7); y = Floor(t)"
    check(model("x[2,2] z[2,2]", body), "Mul MatMul Mul Floor")


def test_a_users_rule_is_held_to_the_cone_unless_it_is_exact():
    def by_reciprocal(op, build):
        return build.op("Mul", op.operands[0], build.constant(np.float32(1 / 49)))

    source, stats = model("x[n]", "a = Div(x, #49); y = Floor(a)"), Stats()
    held = onnxlathe.optimize(source, rules=onnxlathe.rule("Div")(by_reciprocal), observers=[stats])
    assert op_types(held) == ["Div", "Floor"]
    assert "before a step" in stats.to_dict()["refused"][0]["reason"]
    trusted = onnxlathe.optimize(source, rules=onnxlathe.rule("Div", exact=True)(by_reciprocal))
    assert op_types(trusted) == ["Mul", "Floor"]


def test_a_users_rule_may_replace_the_step_itself():
    down = onnxlathe.rule("Floor")(lambda op, build: build.op("vendor::Down", op.operands[0]))
    result = onnxlathe.optimize(model("x[n]", "a = Div(x, #49); y = Floor(a)"), rules=down)
    assert op_types(result) == ["Div", "Down"]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("l = Log(#[3,20,100]); d = Div(l, #0.6931472); s = Floor(l); y = Add(x, s)", "Add"),
        ("l = Log(#[3,20,100]); t = Log(#2); d = Div(l, t); s = Ceil(d); y = Add(x, s)", "Add"),
        (
            "l = Log(#[3,8,100]); t = Log(#2); d = Div(l, t); s = Ceil(d); y = Add(x, s)",
            "Log Log Div Ceil Add",
        ),
        ("r = Pow(#[4,256,9], #0.5); s = Floor(r); y = Add(x, s)", "Add"),
        ("t = Log(#2); d = Div(x, t); y = Floor(d)", "Log Div Floor"),
        ("e = Exp(#[1,2,3]); s = Greater(e, #5); y = Where(s, x, #0)", "Where"),
        ("e = Sin(#[1,2,3.1415927]); s = Sign(e); y = Add(x, s)", "Sin Sign Add"),
        ("e = Exp(#[1,2,3]); s = Mod<fmod=1>(e, #3); y = Add(x, s)", "Add"),
        ("e = Exp(#[1,2,1.0986123]); s = Mod<fmod=1>(e, #3); y = Add(x, s)", "Exp Mod Add"),
        ("e = Exp(#[1,2,0]); s = Equal(e, #1); y = Where(s, x, #0)", "Exp Equal Where"),
    ],
)
def test_a_fold_before_a_step_must_be_clear_of_it(body, left):
    check(model("x[3]", body), left)


@pytest.mark.parametrize(
    "between",
    [
        "b = Transpose(a); c = Transpose(b)",
        "b = Reshape(a, @[64]); c = Reshape(b, @[8,8])",
        "c = Identity(a)",
        "c = Mul(a, #1)",
        "b = Cast<to=1>(a); c = Cast<to=10>(b)",
        "b = Transpose(a); s = Shape(b); c = Reshape(b, s)",
    ],
)
def test_float16_keeps_its_bits_in_exact_mode_and_before_a_step(between):
    check(model("x[8,8]", f"a = Exp(x); {between}; y = Sin(c)", dtype="float16"), exact=True)
    source = model("x[8,8]", f"a = Mul(x, #100.1); {between}; y = Round(c)", dtype="float16")
    feeds = {"x": np.random.default_rng(0).uniform(3, 9, (8, 8)).astype(np.float16)}
    assert np.array_equal(run(check(source), feeds)[0], run(source, feeds)[0])


@pytest.mark.parametrize(("opset", "left"), [(10, "Transpose MatMul"), (11, "Gemm")])
def test_a_rewrite_that_breaks_a_schema_is_undone(opset, left):
    check(model("x[2,3] z[4,3]", "t = Transpose(z); y = MatMul(x, t)", opset), left)


@pytest.mark.parametrize(("opset", "operands"), [(10, 3), (11, 2)])
def test_an_edit_that_breaks_a_schema_is_undone(opset, operands):
    (gemm,) = check(model("x[2,3]", "y = Gemm(x, W[3,2], #[0,0])", opset)).graph.node
    assert len(gemm.input) == operands


@pytest.mark.parametrize(("to", "left"), [(17, "Cast Reshape Reshape Cast"), (3, "Cast Unsqueeze Cast")])
def test_no_new_kind_of_op_for_a_narrow_float(to, left):
    body = f"q = Cast<to={to}>(x); a = Reshape(q, @[0,2,2]); b = Reshape(a, @[0,1,4]); y = Cast<to=1>(b)"
    check(model("x[n,4]", body, 21), left)


def test_no_new_kind_of_arithmetic_for_eight_bit_integers():
    check(model("x[n]", "a = Max(x, #1); y = Min(a, #2)", dtype="int8"), "Max Min")
    check(model("x[n]", "a = Max(x, #1); y = Min(a, #2)", dtype="int32"), "Max Min")
    check(model("x[n]", "a = Max(x, #1); y = Min(a, #2)", dtype="int8"), "Max Min", enable="clamp_chain")
    check(model("x[n]", "a = Max(x, #1); y = Min(a, #2)", dtype="int32"), "Clip", enable="clamp_chain")


ATTENTION = "t = Transpose<perm=[0,1,3,2]>(x); s = MatMul(x, t); p = Softmax(s); y = MatMul(p, {})"


@pytest.mark.parametrize(
    ("body", "options", "fused"),
    [
        (ATTENTION.format("x"), {}, False),
        (ATTENTION.format("x"), {"target_opset": 23}, True),
        (ATTENTION.format("x"), {"enable": "attention"}, True),
        (ATTENTION.format("x"), {"passes": "attention"}, True),
        ("v = RMSNormalization(x, W[4]); " + ATTENTION.format("v"), {}, True),
        ("v = Gelu(x); " + ATTENTION.format("v"), {}, False),
    ],
)
def test_a_new_operator_needs_a_target_or_one_as_new(body, options, fused):
    assert ("Attention" in op_types(check(model("x[1,2,3,4]", body, 23), **options))) == fused


def test_a_form_that_the_source_has_does_not_block_other_rewrites():
    check(model("x[3,2]", "g = Gemm<transA=1>(x, W[3,4]); y = Mul(g, #3)"), "Gemm")


def test_a_pass_that_is_off_runs_when_it_is_named():
    source = model(
        "x[2,4]", "a = MatMul(x, W[4,2]); b = MatMul(x, W[4,2]); c = MatMul(x, W[4,2]); y = Max(a, b, c)"
    )
    assert "Split" not in op_types(onnxlathe.optimize(source))
    for options in ({"enable": "siblings"}, {"enable": "sibling-layers"}, {"passes": "siblings"}):
        assert "Split" in op_types(onnxlathe.optimize(source, **options))
    assert "Split" not in op_types(onnxlathe.optimize(source, enable="siblings", skip="siblings"))
    with pytest.raises(onnxlathe.OptionError, match="unknown pass or rule 'sibling'"):
        onnxlathe.optimize(source, enable="sibling")


def test_an_output_of_four_bits_gets_no_identity():
    text = "g (int4[2,2] x) => (int4[2,2] y) { a = Transpose(x) y = Transpose(a) }"
    result = onnxlathe.optimize(parse(text, 21))
    onnx.checker.check_model(result, full_check=True)
    assert op_types(result) == ["Transpose", "Transpose"]
