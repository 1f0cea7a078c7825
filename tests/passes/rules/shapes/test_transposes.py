import pytest
from harness import check, fired_on_malformed, typed, untyped


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        ("neutral_transpose", "a = Transpose<perm = [0,1,2]>(x) y = Sin(a)", "Sin"),
        ("transpose_chain", "a = Transpose<perm = [1,2,0]>(x) y = Transpose(a)", "Transpose"),
        (
            "transpose_of_merged_axes",
            """a = Flatten<axis = 2>(x) t = Transpose(a) s = Shape<end = 1>(x)
               c = Concat<axis = 0>([6], s, [4])
               y = Reshape(t, c)""",
            "Transpose",
        ),
    ],
)
def test_fires(rule, body, left):
    check(typed(body), left, fires=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("neutral_transpose", "a = Slice(x, [0], [4], [2]) y = Transpose<perm = [0,2,1]>(a)"),
        ("neutral_transpose", "u = Squeeze(x) y = Transpose(u)"),
        ("transpose_chain", "u = Squeeze(x) a = Transpose(u) y = Transpose<perm = [1,0,2]>(a)"),
        (
            "transpose_of_merged_axes",
            "a = Reshape(x, [0,3,8]) t = Transpose<perm = [0,2,1]>(a) y = Reshape(t, [0,6,4])",
        ),
        ("transpose_of_merged_axes", "a = Flatten(x) t = Transpose(a) y = Unsqueeze(t, [2])"),
        ("transpose_of_merged_axes", "a = Flatten(x) t = Transpose(a) y = Squeeze(t)"),
        ("transpose_of_merged_axes", "a = Squeeze(x) t = Transpose(a) y = Reshape(t, [6,4,-1])"),
        ("transpose_of_merged_axes", "a = Squeeze(x) t = Transpose<perm = [2,1,0]>(a) y = Unsqueeze(t, [0])"),
        (
            "transpose_of_merged_axes",
            """a = Reshape(x, [0,24]) t = Transpose(a) s = Shape<end = 1>(x)
               c = Concat<axis = 0>([3,8], s) r = Reshape(t, c) m = ReduceMax(a) y = Add(r, m)""",
        ),
        (
            "transpose_of_merged_axes",
            "a = Flatten(x) t = Transpose(a) r = Reshape(t, [4,6,-1]) m = ReduceMax(t) y = Add(r, m)",
        ),
    ],
)
def test_stays(rule, body):
    check(typed(body), stays=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("transpose_chain", "a = Transpose<perm = [1,0,2]>(x) y = Transpose<perm = [1,0]>(a)"),
        ("transpose_chain", "a = Transpose<perm = [1,0,2]>(x) y = Transpose<perm = [1,1,0]>(a)"),
        ("transpose_chain", "a = Transpose<perm = [1,0,2]>(x) y = Transpose<perm = [1,3,0]>(a)"),
        ("transpose_of_merged_axes", "a = Flatten(x) t = Transpose<perm = [1,1]>(a) y = Reshape(t, [4,6,2])"),
    ],
)
def test_stays_in_a_malformed_model(rule, body):
    assert rule not in fired_on_malformed(untyped(body))
