"""A fault in a branch that is never taken must not keep the result from loading."""

import numpy as np
import pytest
from harness import check, op_types

# `two` and `zero` are sizes that only inference knows, and `o` is [2, 4].
HIDDEN = "s = Shape(z) m = Abs(s) two = Gather(m, first) zero = Sub(two, two) o = ConstantOfShape(m) "
CERTAIN = [
    "q = Concat <axis = 0> (z3, o)",
    "i = Cast <to = 7> (z3) d = Div(i, zero) q = Cast <to = 1> (d)",
    "i = Cast <to = 7> (z3) d = Mod(i, zero) q = Cast <to = 1> (d)",
    "k = Mul(two, two) q, at = TopK(z3, k)",
    "q = Reshape(z3, m)",
    "q = ReduceSum(x, two)",
    "q = Slice(x, zero, two, zero, zero)",
    "q = Add(x, o)",
    "n = Neg(m) q = Reshape(x, n)",
    """q = If(c) <then_branch = u () => (float[?,?] v) { v = Add(x, o) },
                  else_branch = w () => (float[?,?] t) { t = MatMul(x, o) }>""",
]
FEEDS = [
    {"x": np.ones((2, 3), "f"), "z": np.ones((2, 4), "f"), "z3": np.ones((2, 3), "f"), "c": np.array(True)}
]


def branching(fault):
    return f"""g (float[n,3] x, float[2,4] z, float[2,3] z3, bool c) => (float[?,?] y)
        <int64[1] first = {{0}}> {{
        y = If(c) <then_branch = a () => (float[?,?] p) {{ p = Neg(x) }},
                   else_branch = b () => (float[?,?] q) {{ {HIDDEN} {fault} }}>
    }}"""


@pytest.mark.parametrize("fault", CERTAIN)
def test_a_branch_that_cannot_run_is_removed(fault):
    check(branching(fault), "Neg", feeds=FEEDS)


@pytest.mark.parametrize("fault", CERTAIN)
def test_the_fault_stays_hidden_where_the_branch_stays(fault):
    assert "If" in op_types(check(branching(fault), feeds=FEEDS, skip="control-flow"))


def test_a_concat_that_runs_on_an_empty_operand_stays_loadable():
    empty = FEEDS[0] | {"x": np.ones((0, 3), "f"), "c": np.array(False)}
    assert "If" in op_types(check(branching("q = Concat <axis = 0> (x, o)"), feeds=[*FEEDS, empty]))


def test_what_the_fault_read_is_optimized_once_the_branch_is_gone():
    text = """g (float[2,3] x, float[2,4] z, bool c) => (float[?,?] y) {
        i = Identity(z) s = Shape(i) m = Abs(s) o = ConstantOfShape(m) r = Add(z, o)
        y = If(c) <then_branch = a () => (float[?,?] p) { p = Neg(r) },
                   else_branch = b () => (float[?,?] q) { q = Add(x, o) }>
    }"""
    check(text, "Neg", feeds=[{name: FEEDS[0][name] for name in "xzc"}])


def test_a_loop_that_cannot_run_stays_loadable():
    text = f"""g (float[2,3] x, float[2,4] z, int64 n) => (float[?,?] y, int64 count)
        <int64[1] first = {{0}}, bool go = {{1}}> {{
        y, rows = Loop(n, go, x) <body = b (int64 i, bool c, float[?,?] v)
                                   => (bool d, float[?,?] w, float[?,?] q) {{
            d = Identity(c) w = Neg(v) {HIDDEN} q = Add(x, o)
        }}>
        count = Size(rows)
    }}"""
    check(text, feeds=[{"x": FEEDS[0]["x"], "z": FEEDS[0]["z"], "n": np.array(0)}])
