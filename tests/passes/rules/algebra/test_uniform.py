"""Masks that are always true, and other uniform results."""

import pytest
from harness import check

MASK = """g (bool[b,1,n] m, float[b,n,n] x) => (float[b,n,n] y)
    <int64 zero = {{0}}, int64 one = {{1}}, int64 minus = {{-1}}, int64[1] axis = {{1}},
    float low = {{-9}}> {{
    s = Shape(x)  n = Gather(s, one)  r = Range({}, n, one)  u = Unsqueeze(r, axis)
    t = {}  a = {}(t, m)  y = Where(a, x, low) }}"""


@pytest.mark.parametrize(("test", "kind"), [("GreaterOrEqual(u, zero)", "And"), ("Less(u, zero)", "Or")])
def test_positions_are_never_negative(test, kind):
    check(MASK.format("zero", test, kind), "Where", fires="decided_mask")


@pytest.mark.parametrize(
    ("start", "test", "kind"),
    [("zero", "Greater(u, zero)", "And"), ("zero", "Less(u, minus)", "And"), ("zero", "Less(u, n)", "Or")],
)
def test_other_masks_stay(start, test, kind):
    check(MASK.format(start, test, kind), stays="decided_mask")


def test_an_elementwise_op_of_a_uniform_tensor_is_uniform():
    text = """g (float[n,3] x) => (float[n,3] y) <float two = {2}> {
        s = Shape(x)  u = ConstantOfShape<value = float[1] {1.5}>(s)  m = Mul(u, two)  y = Neg(m) }"""
    check(text, "Shape ConstantOfShape")
