"""Near misses of the rules in the algebra pass."""

import pytest
from harness import check
from layer_models import model


@pytest.mark.parametrize(("other", "outcome"), [("4,3", "fires"), ("2,4,3", "stays")])
def test_a_layout_does_not_pass_an_op_that_raises_the_rank(other, outcome):
    body = f"t = Transpose<perm=[1,0]>(x); u = Transpose<perm=[1,0]>(z); y = Sum(t, u, W[{other}])"
    check(model("x[3,4] z[3,4]", body), **{outcome: "elementwise_of_transposes"})
