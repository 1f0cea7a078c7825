"""What a pattern matches, and what it says where it does not."""

import pytest
from harness import check, parse

import onnxlathe
from onnxlathe import P, rewrites
from onnxlathe.ir import Op

CONSTANTS = (
    "float half = {0.5}, float tenth = {0.1}, float[1,1,1] deep = {0.5}, float[3] wide = {0.5,0.5,0.5}"
)


def last_op(body, outputs="float[2,3] y", opset=18):
    inputs, constants = "float[2,3] x, float[2,3] z, bool c", f"{CONSTANTS}, int64[1] first = {{0}}"
    module = onnxlathe.infer(
        onnxlathe.lower(parse(f"g ({inputs}) => ({outputs}) <{constants}> {{ {body} }}", opset))
    )
    return module.walk()[-1]


SILU = P("Mul", "x", P("Sigmoid", "x"))


@pytest.mark.parametrize(
    ("pattern", "body", "names"),
    [
        (SILU, "s = Sigmoid(x) y = Mul(x, s)", {"x": "x"}),
        (SILU, "s = Sigmoid(x) y = Mul(s, x)", {"x": "x"}),
        (P("Add", P("Neg", "a"), P("Neg", "b")), "n = Neg(x) y = Add(n, n)", {"a": "x", "b": "x"}),
        (P("Add", "n", P("Neg", "_", name="n")), "n = Neg(x) y = Add(n, n)", {"n": "Neg 'n'"}),
        (P("Abs", P("Neg", "a", shared=True)), "n = Neg(x) e = Exp(n) y = Abs(n)", {"a": "x"}),
        (P(("Div", "Mul"), "a", 0.5), "y = Mul(half, x)", {"a": "x"}),
        (P("Mul", "a", 0.1), "y = Mul(x, tenth)", {"a": "x"}),
        (P("Mul", "a", 0.5), "y = Mul(x, wide)", {"a": "x"}),
        (P("Mul", P.constant("k"), "_"), "y = Mul(x, wide)", {"k": "wide"}),
        (P("Clip", "a", None, "b"), "y = Clip(x, , half)", {"a": "x", "b": "half"}),
        (P("Clip", "a", ...), "y = Clip(x, tenth, half)", {"a": "x"}),
        (P("ReduceSum", "a", [0]), "y = ReduceSum(x, first)", {"a": "x"}),
        (P("ReduceSum", "a", ..., axes=[0]), "y = ReduceSum(x, first)", {"a": "x"}),
        (P("Elu", "a", alpha=0.1), "y = Elu<alpha=0.1>(x)", {"a": "x"}),
    ],
)
def test_match(pattern, body, names):
    op = last_op(body)
    found = pattern.match(op)
    assert {key: each.label if isinstance(each, Op) else each.name for key, each in found.items()} == names
    assert pattern.mismatch(op) is None
    assert pattern._is_near(op)


BRANCH = """n = Neg(x)
    y = If(c) <then_branch = t () => (p) { p = Exp(x) }, else_branch = e () => (q) { q = Abs(n) }>"""


@pytest.mark.parametrize(
    ("pattern", "body", "place"),
    [
        (SILU, "y = Add(x, x)", "the op is not Mul(x, Sigmoid(x))"),
        (SILU, "s = Tanh(x) y = Mul(x, s)", "in Mul(x, Sigmoid(x)), an operand is not Sigmoid(x)"),
        (SILU, "s = Sigmoid(z) y = Mul(s, x)", "in Sigmoid(x), an operand is not x"),
        (SILU, "s = Sigmoid(x) e = Exp(s) y = Mul(x, s)", "Sigmoid(x) has another user, or must be kept"),
        (P("Abs", P("Neg", "a")), BRANCH, "Neg(a) is in another region"),
        (P("Add", "a", P("Neg", "b")), "n = Neg(x) y = Add(n, n)", "Neg(b) is also a named operand"),
        (P("Sub", 0.5, "a"), "y = Sub(x, half)", "in Sub(0.5, a), an operand is not 0.5"),
        (P("Mul", "a", 0.5000001), "y = Mul(x, half)", "an operand is not 0.5000001"),
        (P("Mul", "a", 0.5), "y = Mul(x, deep)", "an operand is not 0.5"),
        (P("Mul", "a", P.constant("k")), "y = Mul(x, z)", "k is not constant"),
        (P("Clip", "a"), "y = Clip(x, half)", "the op has more operands"),
        (P("Clip", "a", "b", "c"), "y = Clip(x, , half)", "b is omitted"),
        (P("Clip", "a", None), "y = Clip(x, half)", "an operand is not None"),
        (P("ReduceSum", "a", [1]), "y = ReduceSum(x, first)", "an operand is not [1]"),
        (P("Elu", "a", alpha=0.2), "y = Elu<alpha=0.1>(x)", "alpha is not"),
        (
            P("Abs", P("Split", "a")),
            "a, b = Split<num_outputs=2>(x) y = Abs(b)",
            "an operand is not Split(a)",
        ),
        (P("Add", "n", P("Neg", "_", name="n")), "n = Neg(x) y = Add(n, z)", "the op is not the same as n"),
    ],
)
def test_mismatch(pattern, body, place):
    op = last_op(body)
    assert pattern.match(op) is None
    assert place in pattern.mismatch(op)


def test_the_function_sees_each_match_until_one_fires():
    @rewrites(P("Max", "x"), P("Add", P("Exp", "x", name="exp"), "other"), exact=True)
    def pick(op, build, x, other=None):
        return build.op("Sum", build.op("Exp", x), other) if x.name == "z" else None

    model = "g (float[2] x, float[2] z) => (float[2] y) { a = Exp(x) b = Exp(z) y = Add(a, b) }"
    check(model, "Exp Exp Sum", rules=pick, passes="pick")


def test_a_kept_value_is_no_inner_op():
    fuse = rewrites(P("Exp", P("Log", "x")))(lambda op, build, x: x)
    model = parse("g (float[2] x) => (float[2] y) { a = Log(x) y = Exp(a) }")
    assert [node.op_type for node in onnxlathe.optimize(model, rules=fuse, keep="a").graph.node] == [
        "Log",
        "Exp",
    ]


def test_mistakes_are_named_at_once():
    with pytest.raises(onnxlathe.OptionError, match="takes 'z', which one of its patterns does not bind"):
        rewrites(SILU)(lambda op, build, z: None)
    with pytest.raises(onnxlathe.OptionError, match="takes patterns"):
        rewrites("Mul")
    with pytest.raises(onnxlathe.OptionError, match="cannot be an operand"):
        P("Mul", ..., "x")
