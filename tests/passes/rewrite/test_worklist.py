"""Facts reach the ops after a rewrite only when the worklist comes to them."""

from harness import assert_equivalent, parse

import onnxlathe


def test_a_built_in_rule_does_not_fire_on_a_rank_that_is_not_inferred_yet():
    @onnxlathe.rule("my::Hide", exact=True)
    def reveal(op, build):
        return op.operands[0]

    def split(first, second):
        text = f"""g (float[n,3,12] x) => (float[2,3,n] a, float[4,3,n] b, float[6,3,n] c)
            <int64[3] sizes = {{2,4,6}}> {{
            p, q, r = Split<axis=2>(x, sizes) u = {first}(p) a = Transpose(u)
            v = {second}(q) b = Transpose(v) c = Transpose(r) }}"""
        return parse(text, my=1)

    result = onnxlathe.optimize(split("my.Hide", "my.Hide"), rules=[reveal], passes=["algebra", "reveal"])
    assert_equivalent(split("Identity", "Identity"), result)
