"""Ops that come close to a form which a target avoids, and forms that no decomposition can replace."""

import pytest
from harness import check, op_types, parse
from layer_models import model

import onnxlathe
from onnxlathe.passes.convert.decompose.forms import NAMED_FORMS

GROUPS = """g = Reshape(x, @[0,2,-1]); n = InstanceNormalization(g, P[2], W[2]); s = Shape(x);
    y = Reshape(n, s)"""
POOLED = """m = GlobalAveragePool(x); a = Mul(x, m); y = Concat<axis=1>(a, z)"""
IMAGE = "x[1,4,h,w]"


@pytest.mark.parametrize(
    ("form", "inputs", "body", "matches"),
    [
        ("slopes off channels", "x[1,2,3]", "y = PRelu(x, W[3])", True),
        ("slopes off channels", "x[n,2,3]", "u = Squeeze(x); y = PRelu(u, W[3])", False),
        ("slopes off channels", "x[1,2,3] z[n]", "u = Squeeze(z); y = PRelu(x, u)", False),
        ("dynamic Squeeze", "x[n,1,3]", "y = Squeeze(x, @[1])", True),
        ("dynamic Squeeze", "x[n,1,0]", "y = Squeeze(x, @[1])", False),
        ("dynamic groups", IMAGE, GROUPS, True),
        ("dynamic groups", "x[n,4,6,6]", GROUPS, False),
        ("dynamic groups", "x[1,4,h]", GROUPS, False),
        ("dynamic groups", "x[1,3,h,w]", GROUPS, False),
        (
            "dynamic groups",
            IMAGE,
            GROUPS.replace("Reshape(x, @[0,2,-1])", "Relu(x)").replace("2]", "4]"),
            False,
        ),
        ("dynamic groups", IMAGE, GROUPS.replace("Reshape(n, s)", "Reshape(n, @[1,4,1,-1])"), False),
        ("dynamic Concat", f"{IMAGE} z[1,2,p,q]", POOLED, True),
        ("dynamic Concat", f"{IMAGE} z[1,2,h,w]", POOLED, False),
        ("dynamic Concat", f"{IMAGE} z[1,c,p,q]", POOLED, False),
        ("dynamic Concat", "x[1,4,h] z[1,2,p]", POOLED, False),
        ("dynamic Concat", f"float16 {IMAGE} float16 z[1,2,p,q]", POOLED, False),
    ],
)
def test_what_counts_as_a_form(form, inputs, body, matches):
    last = onnxlathe.infer(onnxlathe.lower(model(inputs, body, infer=False))).graph.ops[-1]
    assert bool(NAMED_FORMS[form].matches(last)) == matches


@pytest.mark.parametrize(
    ("inputs", "body", "options"),
    [
        ("x[2,1,3]", "y = LSTM<hidden_size=2>(x, W[1,8,3], W[1,8,2])", {"avoid_ops": "LSTM"}),
        ("x[2,1,3]", "y = GRU<hidden_size=2>(x, W[1,6,3], W[1,6,2], , , W[1,1,2])", {"avoid_ops": "GRU"}),
        ("x[2] bool c[2]", "n = Neg(x); y = Where(c, x, n)", {"only_ops": "Neg"}),
        ("x[2,3]", "y = Transpose(x)", {"only_ops": "Neg"}),
        ("x[2,3]", "y = Transpose(x)", {"only_ops": "Neg", "max_rank": 4}),
        ("x[2,3,4]", "y = Transpose(x)", {"max_rank": 2}),
        ("x[2,1,4]", "y = Expand(x, @[2,3,4])", {"max_rank": 2}),
        ("int8 x[1,1,4]", "y, i = MaxPool<kernel_shape=[2]>(x); c = Identity(i)", {"target_opset": 11}),
    ],
)
def test_an_op_without_a_fitting_decomposition_is_refused(inputs, body, options):
    with pytest.raises(onnxlathe.OptionError, match=r"LSTM|GRU|Where|Transpose|Expand|MaxPool"):
        onnxlathe.optimize(model(inputs, body, outputs="y c" if "c = " in body else "y"), **options)


def test_a_vendor_op_has_no_function_to_replace_it():
    source = parse(
        '<ir_version: 10, opset_import: ["": 18, "my": 1]> g (float x) => (float y) { y = my.Mish(x) }'
    )
    with pytest.raises(onnxlathe.OptionError, match="Mish"):
        onnxlathe.optimize(source, only_ops=["Mul", "Tanh", "Softplus"])


@pytest.mark.parametrize(
    "body", ['y = Pad<mode="edge">(x, @[1,1], , @[1])', "y = Resize<axes=[1]>(x, , #[2])"]
)
def test_channels_that_are_named_as_axes(body):
    result = check(model("x[1,2,3,4]", body), target="opencv")
    assert {"Pad", "Resize"}.isdisjoint(op_types(result))


def test_a_gru_with_the_batch_first_gets_no_state():
    source = model("x[2,1,3]", "y = GRU<hidden_size=2, layout=1>(x, W[1,6,3], W[1,6,2])")
    assert op_types(onnxlathe.optimize(source, target="opencv")) == ["GRU"]
