import numpy as np
import pytest
from harness import check
from layer_models import model

PARTS = "u = Gather<axis={}>(x, i); v = Gather<axis={}>({}, j); y = Concat<axis={}>(u, v)"


@pytest.mark.parametrize(
    ("indices", "axes"),
    [("i[2] int64 j[3]", (1, -2, 1)), ("i[2,1] int64 j[2,3]", (0, 0, 1)), ("i[k] int64 j[m]", (2, 2, -1))],
)
def test_concat_of_gathers(indices, axes):
    body = PARTS.format(axes[0], axes[1], "x", axes[2])
    check(model(f"x[4,5,6] int64 {indices}", body), "Concat Gather", fires="concat_of_gathers")


@pytest.mark.parametrize(
    ("indices", "parts"),
    [
        ("i[2] int64 j[2]", (1, 1, "x", 0)),
        ("i[2] int64 j[2]", (1, 1, "x", 2)),
        ("i[2] int64 j[2]", (1, 1, "z", 1)),
        ("i[4] int64 j[4]", (0, 1, "x", 0)),
        ("i[2] int32 j[2]", (1, 1, "x", 1)),
        ("i[] int64 j[]", (0, 0, "x", 0)),
    ],
)
def test_gathers_that_stay(indices, parts):
    check(model(f"x[4,4,4] z[4,4,4] int64 {indices}", PARTS.format(*parts)), stays="concat_of_gathers")


def windows(shape, starts=(0, 2, 4), stacked=1, sources="xxx"):
    parts = [
        f"s{i} = Slice({x}, @[{start}], @[{start + 4}], @[1]); u{i} = Unsqueeze(s{i}, @[{stacked}])"
        for i, (start, x) in enumerate(zip(starts, sources, strict=True))
    ]
    return model(f"x[{shape}] z[{shape}]", f"{'; '.join(parts)}; y = Concat<axis={stacked}>(u0, u1, u2)")


def test_stacked_windows():
    check(windows("n,8,8"), "Gather", fires="stacked_windows")


def test_windows_of_single_elements_wait_until_they_are_enabled():
    check(windows("n,8"), stays="stacked_windows")
    check(windows("n,8"), "Gather", enable="stacked_fine_windows")


@pytest.mark.parametrize(
    "source",
    [windows("n,8,8", stacked=2), windows("n,8,8", sources="xzx"), windows("2,m,8", starts=(0, 0, 0))],
)
def test_windows_that_stay(source):
    check(source, stays="stacked_windows stacked_fine_windows")


def test_indices_that_may_not_fit_each_other_are_not_joined():
    """onnxruntime makes room for an empty part of any shape, and the indices there would be arbitrary."""
    inputs, body = "float[4] x, int64[2,1] i, int64[n,3] j", "u = Gather(x, i) v = Gather(x, j)"
    source = f"g ({inputs}) => (float[2,4] y) {{ {body} y = Concat<axis=1>(u, v) }}"
    feeds = {"x": np.arange(4, dtype=np.float32), "i": np.ones((2, 1), int), "j": np.zeros((2, 3), int)}
    check(source, stays="concat_of_gathers", feeds=feeds)
