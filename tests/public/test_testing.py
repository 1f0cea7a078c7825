"""`onnxlathe.testing` passes a right rule, and says what is wrong with a wrong one."""

import numpy as np
import pytest

import onnxlathe
from onnxlathe.testing import assert_equivalent, check, op_types, parse


def unary(body, shape="n"):
    return f"g (float[{shape}] x) => (float[{shape}] y) {{ {body} }}"


def turning(old, new):
    @onnxlathe.rule(old, exact=True)
    def swap(op, build):
        return build.op(new, op.operands[0])

    return swap


def test_a_right_rule_passes_and_observers_see_one_run():
    class Runs(onnxlathe.Observer):
        count = 0

        def started(self, module):
            self.count += 1

    runs, rules = Runs(), iter([turning("Abs", "Relu")])
    result = check(unary("e = Exp(x) y = Abs(e)"), "Exp Relu", fires="swap", rules=rules, observers=runs)
    assert (op_types(result), runs.count) == (["Exp", "Relu"], 1)


@pytest.mark.parametrize(
    ("demands", "says"),
    [
        ({}, r"(?s)by swap, is wrong at Sin 'y': the replacement differs.*Cos"),
        ({"expect": "Sin"}, "the operators left are 'Cos', not 'Sin'"),
        ({"stays": "swap"}, "swap fired"),
        ({"fires": "double-negation"}, "double_negation did not fire; the rules that fired: swap"),
    ],
)
def test_a_failure_says_what_is_wrong(demands, says):
    with pytest.raises(AssertionError, match=says):
        check(unary("y = Sin(x)"), rules=turning("Sin", "Cos"), **demands)


@pytest.mark.parametrize("demand", ["fires", "stays"])
def test_a_misspelled_rule_is_an_error(demand):
    with pytest.raises(onnxlathe.OptionError, match="'swop' is not a rule"):
        check(unary("y = Sin(x)"), rules=turning("Abs", "Relu"), **{demand: "swop"})


def test_feeds_replace_the_generated_inputs():
    source, result = parse(unary("y = Abs(x)")), parse(unary("y = Relu(x)"))
    positive, negative = {"x": np.float32([1, 2])}, {"x": np.float32([-1])}
    assert_equivalent(source, result, positive)
    with pytest.raises(AssertionError, match=r"differs on x\[1\]"):
        assert_equivalent(source, result, [positive, negative])


def test_feeds_do_not_excuse_a_wrong_rule():
    with pytest.raises(AssertionError, match="by swap, is wrong"):
        check(unary("y = Abs(x)"), rules=turning("Abs", "Relu"), feeds={"x": np.float32([1, 2])})


def test_a_second_run_must_change_nothing():
    @onnxlathe.module_pass()
    def longer_names(module):
        for op in module.walk():
            op.name = f"{op.name}_"

    with pytest.raises(AssertionError, match="a second run changes the model"):
        check(unary("y = Sin(x)"), rules=longer_names)


def test_exact_compares_the_sign_of_zero():
    source, result, feeds = parse(unary("y = Abs(x)")), parse(unary("y = Neg(x)")), {"x": np.float32([0])}
    assert_equivalent(source, result, feeds)
    with pytest.raises(AssertionError, match="a zero has the opposite sign"):
        assert_equivalent(source, result, feeds, exact=True)


def test_generated_sizes_include_zero():
    text = "g (float[n] x) => (bool y) <int64 k = {{{}}}> {{ s = Size(x) y = Greater(s, k) }}"
    with pytest.raises(AssertionError, match=r"differs on x\[0\]"):
        assert_equivalent(parse(text.format(0)), parse(text.format(-1)))


def test_a_source_that_does_not_run_is_blamed():
    with pytest.raises(AssertionError, match="onnxruntime rejects the source"):
        check(parse(unary("y = my.Op(x)"), my=1))
    with pytest.raises(AssertionError, match="the source fails on x"):
        check(unary("k = Constant<value_ints = [7]>() y = Reshape(x, k)"))


def test_an_input_that_cannot_be_generated_asks_for_feeds():
    model = "g (seq(float[2]) s) => (int64 y) { y = SequenceLength(s) }"
    with pytest.raises(onnxlathe.OptionError, match="give `feeds`"):
        check(model)
    check(model, "SequenceLength", feeds={"s": [np.float32([1, 2])]})


def test_parse_adds_a_header_only_where_there_is_none():
    body = unary("y = Sin(x)")
    assert parse(f"# a comment\n{body}", 13).opset_import[0].version == 13
    assert parse(f'# a comment\n<ir_version: 8, opset_import: ["": 15]>{body}').opset_import[0].version == 15


def test_bad_text_is_an_error_of_one_line():
    with pytest.raises(onnxlathe.ModelError, match=r"\A.*line: 1.*correct the model's text\Z"):
        parse(unary("y = Sin(x"))


def test_generated_inputs_follow_a_name_that_is_a_sum():
    model = """g (float["past + seq"] mask, float[past] a, float[seq] b) => (float[?] y) {
        c = Concat <axis = 0> (a, b) y = Mul(c, mask)
    }"""
    check(model, "Concat Mul")
