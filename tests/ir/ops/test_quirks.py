"""Ops whose results in onnxruntime depend on their layout, or on a window that holds no element."""

import numpy as np
import pytest
from harness import check
from layer_models import model


def with_nan(shape, index):
    x = np.random.default_rng(0).normal(size=shape).astype("f")
    x[index] = np.nan
    return {"x": x}


@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin"])
def test_only_an_extreme_of_integers_is_transposed(kind):
    body = f"t = Transpose(x); y = {kind}<keepdims=0>(t, @[1])"
    check(model("x[9,17]", body), f"Transpose {kind}", feeds=with_nan((9, 17), np.s_[::2, ::3]))
    check(model("x[9,17]", body, dtype="int32"), kind)


@pytest.mark.parametrize(
    ("shape", "scales", "axis", "index"),
    [((1, 1, 4, 4), "1,1,1,2", 2, np.s_[..., 2, :]), ((1, 4, 4), "1,1,2", 1, np.s_[:, 2])],
)
def test_a_linear_resize_reads_the_neighbours_along_a_copied_axis(shape, scales, axis, index):
    body = f'r = Resize<mode="linear">(x, , #[{scales}]); y = Slice(r, @[0], @[2], @[{axis}])'
    check(model(f"x{list(shape)}", body), "Resize Slice", feeds=with_nan(shape, index))


def test_a_linear_resize_keeps_its_neighbours_when_transposed():
    body = """t = Transpose<perm=[0,3,1,2]>(x); r = Resize<mode="linear">(t, , #[1,1,1,2]);
        u = Transpose<perm=[0,2,1,3]>(r); y = Transpose<perm=[0,1,3,2]>(u)"""
    check(model("x[1,3,3,3]", body), feeds=with_nan((1, 3, 3, 3), np.s_[0, 1, 1, 1]))


def test_channels_are_cut_before_an_instance_normalization_with_pixels():
    body = "p = InstanceNormalization(x, W[4], W[4]); y = Slice(p, @[0], @[2], @[1])"
    check(model("x[n,4,50]", body), "Slice InstanceNormalization")


@pytest.mark.parametrize(
    ("pool", "after", "x"),
    [
        ("MaxPool<kernel_shape=[2], dilations=[2], pads=[1,1]>", "Mul(p, #0.5)", [1]),
        ("GlobalMaxPool", "Mul(p, #0.5)", [-np.inf, -np.inf]),
        ("AveragePool<kernel_shape=[3], strides=[2], count_include_pad=1>", "Add(p, #0.5)", [1, 1]),
    ],
)
def test_a_map_stays_behind_a_window_that_is_not_filled(pool, after, x):
    source = model("x[1,1,h]", f"c = Conv(x, P[1,1,1]); p = {pool}(c); y = {after}")
    check(source, stays="affine_after_weights", feeds={"x": np.array([[x]], "f")})


def test_a_shift_passes_a_window_that_always_fits():
    body = "c = Conv(x, P[1,1,1]); p = AveragePool<kernel_shape=[3], strides=[2], count_include_pad=1>(c)"
    check(model("x[1,1,3]", f"{body}; y = Add(p, #0.5)"), fires="affine_after_weights")


def test_no_instance_normalization_is_formed_on_the_row_of_a_scan():
    text = """g (float[2,3,7,w] x) => (float[?,?,?,?] y) <int64[1] last = {-1}, float e = {0.01}> {
        p = Softplus(x)
        y = Scan(p) <num_scan_inputs = 1, body = b (float[?,?,?] row) => (float[?,?,?] out) {
            m = ReduceMean(row, last) d = Sub(row, m) s = Mul(d, d) v = ReduceMean(s, last)
            a = Add(v, e) r = Sqrt(a) out = Div(d, r) }> }"""
    check(text, stays="instance_normalization")


def test_a_conv_stays_before_a_pool_that_may_leave_no_pixels():
    source = model("x[2,8,h,w]", "c = Conv(x, W[8,8,1,1], W[8]); y = AveragePool<kernel_shape=[3,3]>(c)")
    check(source, "Conv AveragePool", feeds={"x": np.ones((2, 8, 2, 2), "f")})
