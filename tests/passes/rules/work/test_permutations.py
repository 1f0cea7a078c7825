"""A reordering of channels moves into weights."""

import pytest
from harness import check
from layer_models import model

RULE = "permutation_into_weights"
ORDERS = [
    "p = Gather<axis=1>(a, @[1,2,-1,0,4,3])",
    "p = Slice(a, @[-1], @[-99], @[1], @[-1])",
    "l, r = Split<axis=1>(a, @[2,4]); p = Concat<axis=1>(r, l)",
    "l = Slice(a, @[0], @[6], @[1], @[2]); r = Slice(a, @[1], @[6], @[1], @[2]); p = Concat<axis=1>(l, r)",
    "l = Gather<axis=1>(a, @5); u = Unsqueeze(l, @[1]); r = Slice(a, @[0], @[5], @[1]); "
    "p = Concat<axis=1>(u, r)",
    "s = Reshape(a, @[0,2,3,6]); t = Transpose<perm=[0,2,1,3]>(s); p = Reshape(t, @[0,6,6])",
]


@pytest.mark.parametrize("order", ORDERS)
def test_into_the_layer_after(order):
    check(model("a[n,6,6]", f"{order}; y = Conv<pads=[1,1]>(p, W[2,6,3])"), "Conv", fires=RULE)


@pytest.mark.parametrize("order", ORDERS)
def test_into_the_layers_before(order):
    body = f"c = Conv(x, W[6,2,1], W[6]); e = Relu(c); a = Conv<group=6>(e, W[6,1,2]); {order}; y = Exp(p)"
    check(model("x[n,2,7]", body), "Conv Relu Conv Exp", fires=RULE)


@pytest.mark.parametrize(
    ("x", "body", "left"),
    [
        ("n,3", "p = Gather<axis=1>(x, @[1,2,0]); y = Gemm<transB=1>(p, W[2,3])", "Gemm"),
        ("n,m,3", "p = Gather<axis=-1>(x, @[1,2,0]); y = MatMul(p, W[3,2])", "MatMul"),
        ("n,m,2", "a = MatMul(x, W[2,3]); b = Add(a, W[3]); y = Gather<axis=2>(b, @[1,2,0])", "MatMul Add"),
    ],
)
def test_matrices(x, body, left):
    check(model(f"x[{x}]", body), left, fires=RULE)


@pytest.mark.parametrize(
    "body",
    [
        "p = Gather<axis=1>(x, @[1,1,0,2]); y = Conv(p, W[2,4,1])",
        "p = Gather<axis=2>(x, @[1,3,0,2]); y = Conv(p, W[2,4,1])",
        "p = Gather<axis=1>(x, @[1,3,0,2]); y = Conv<group=2>(p, W[2,2,1])",
        "p = Gather<axis=1>(x, @[1,3,0,2]); c = Conv(p, W[4,4,1]); y = Mul(c, p)",
        "c = Conv<group=2>(x, W[4,2,1]); y = Gather<axis=1>(c, @[1,3,0,2])",
        "c = Conv(x, W[4,4,1]); p = Gather<axis=1>(c, @[1,3,0,2]); y = Mul(c, p)",
        "c = Conv(x, W[4,4,1]); m = Mul(c, x); y = Gather<axis=1>(m, @[1,3,0,2])",
        "c = Conv(x, W[4,4,1]); m = CumSum(c, @1); y = Gather<axis=1>(m, @[1,3,0,2])",
    ],
)
def test_reorderings_that_stay(body):
    check(model("x[n,4,4]", body), stays=RULE)


def test_channels_that_are_picked_one_by_one():
    picks = "; ".join(f"g{k} = Gather<axis=1>(x, @{k}); u{k} = Unsqueeze(g{k}, @[1])" for k in range(3))
    source = model("x[n,3,4,4]", f"{picks}; c = Concat<axis=1>(u2, u0, u1); y = Conv(c, W[4,3,1,1])")
    check(source, "Conv", passes=["permutation_into_weights"], fires="permutation_into_weights")
