import numpy as np
import onnx
import pytest
from harness import check, fired_on_malformed, typed, untyped


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        (
            "reshape_chain",
            "a = Unsqueeze(x, [0]) b = Flatten<axis = 2>(a) y = Reshape(b, [0,2,12])",
            "Reshape",
        ),
        ("reshape_chain", "a = Unsqueeze(x, [0]) y = Unsqueeze(a, [2])", "Unsqueeze"),
        (
            "reshape_chain",
            "a = Unsqueeze(x, [1]) t = Transpose<perm = [1,0,2,3]>(a) y = Squeeze(t, [0])",
            "Identity",
        ),
        ("reshape_chain", "u = Squeeze(x) a = Unsqueeze(u, [0]) y = Reshape(a, [-1,6])", "Reshape"),
        (
            "reshape_chain",
            "a = Flatten(x) t = Concat<axis = 0>(j, [-1]) y = Reshape<allowzero = 1>(a, t)",
            "Concat Reshape",
        ),
        (
            "reshape_chain",
            "r = ReduceMax(x, [1,2]) a = Unsqueeze(r, [0]) y = Squeeze(a, [2,3])",
            "ReduceMax Reshape",
        ),
        (
            "reshape_chain",
            """r = ReduceMax<keepdims = 0>(x, [1,2]) s = Softmax(r) a = Unsqueeze(s, [1])
               y = Unsqueeze(a, [2])""",
            "ReduceMax Softmax Unsqueeze",
        ),
        (
            "constant_reshape_target",
            "s = Shape<end = 1>(x) t = Concat<axis = 0>([4], s, [6]) y = Reshape(x, t)",
            "Reshape",
        ),
    ],
)
def test_fires(rule, body, left):
    check(typed(body), left, fires=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("reshape_chain", "t = Transpose<perm = [0,2,1]>(x) y = Flatten(t)"),
        ("reshape_chain", "a = Flatten<axis = 2>(x) t = Concat<axis = 0>(j, [-1]) y = Reshape(a, t)"),
        ("reshape_chain", "u = Squeeze(x) a = Unsqueeze(u, [0]) y = Reshape(a, [0,0,-1])"),
        ("reshape_chain", "u = Squeeze(x) a = Unsqueeze(u, [0]) y = Unsqueeze(a, [0])"),
        ("reshape_chain", "u = Squeeze(x) t = Transpose(u) y = Reshape(t, [-1])"),
        ("reshape_chain", "u = Squeeze(x) t = Transpose<perm = [0,2,1]>(u) y = Reshape(t, [-1])"),
        (
            "reshape_chain",
            """a = Unsqueeze(x, [0]) s = Sin(a) t = Transpose<perm = [1,0,2,3]>(s) r = Reshape(t, [-1])
               m = ReduceMax(t) y = Add(r, m)""",
        ),
        (
            "reshape_chain",
            "a = Unsqueeze(x, [0]) k = Min(j, [3]) t = Slice([0,0,0,-1], k, [4]) y = Reshape(a, t)",
        ),
        ("reshape_chain", "a = Unsqueeze(x, [0]) b = Unsqueeze(a, [0]) m = ReduceMax(a) y = Add(b, m)"),
        (
            "constant_reshape_target",
            """a = Shape<end = 1>(z) b = Shape<end = 1>(x) t = Concat<axis = 0>([24], a, b)
               u = Unsqueeze(z, [1]) p = Mul(u, x) y = Reshape<allowzero = 1>(p, t)""",
        ),
        ("constant_reshape_target", "s = Shape(x) k = Min(j, [0]) t = Slice(s, k, [3]) y = Reshape(x, t)"),
        (
            "constant_reshape_target",
            """p = Pad(x, [1,0,0,0,0,0]) s = Shape<end = 1>(p) t = Concat<axis = 0>([4,6], s, s)
               u = Unsqueeze(p, [1]) q = Mul(u, p) y = Reshape(q, t)""",
        ),
        (
            "constant_reshape_target",
            """s = Shape<end = 1>(x) e = Slice(x, [0], [0], [1]) t = Concat<axis = 0>([0], s)
               y = Reshape<allowzero = 1>(e, t)""",
        ),
    ],
)
def test_stays(rule, body):
    check(typed(body), stays=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("reshape_chain", "t = Transpose<perm = [0,1,2,3]>(x) y = Reshape(t, [-1])"),
    ],
)
def test_stays_in_a_malformed_model(rule, body):
    assert rule not in fired_on_malformed(untyped(body))


@pytest.mark.parametrize(
    ("shape", "kept", "rest", "target"),
    [
        ("n,4,6", 1, "[3,8]", [-1, 3, 8]),
        ("n,k,6", 2, "[2,3]", [0, 0, 2, 3]),
        # From a -1, nothing would show that the first dimension is n.
        ("n,k,6", 1, "[3,8]", [0, 3, 8]),
    ],
)
def test_the_only_dynamic_dimension_is_solved_and_not_copied(shape, kept, rest, target):
    source = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g (float[{shape}] x) => (float[{",".join("?" * len(target))}] y) {{
            s = Shape<end = {kept}>(x) c = Constant<value_ints = {rest}>() t = Concat<axis = 0>(s, c)
            y = Reshape(x, t) }}""")
    feeds = [{"x": np.arange(n * 24, dtype=np.float32).reshape(n, 4, 6)} for n in (0, 1, 3)]
    result = check(source, "Reshape", fires="constant_reshape_target", feeds=feeds)
    assert [onnx.numpy_helper.to_array(tensor).tolist() for tensor in result.graph.initializer] == [target]


def test_a_minus_one_is_not_put_beside_a_size_that_may_be_zero():
    body = """s = Shape(x) a = Gather(s, [0]) b = Gather(s, [1]) c = Mul(b, [6])
        t = Concat<axis = 0>(a, [1], c) y = Reshape<allowzero = 1>(x, t)"""
    result = check(typed(body, "float[n,k,6]"))
    assert all(-1 not in onnx.numpy_helper.to_array(tensor) for tensor in result.graph.initializer)


@pytest.mark.parametrize(
    ("shape", "first"),
    [
        ("3,4,0", "a = Flatten(x)"),
        (
            "n,4",
            "s = Shape<end=1>(x) w = Constant<value_ints=[2]>() k = Concat<axis=0>(s, w) a = Reshape(x, k)",
        ),
    ],
)
def test_a_minus_one_beside_a_zero_depends_on_the_other_dimensions_of_an_empty_operand(shape, first):
    model = f"""g (float[{shape}] x, int64[1] j) => (float[?,?] y) <int64[1] rest = {{-1}}> {{
        {first} t = Concat<axis=0>(j, rest) y = Reshape<allowzero=1>(a, t) }}"""
    x = np.ones((3, 4, 0) if "0" in shape else (0, 4), np.float32)
    check(model, stays="reshape_chain", feeds={"x": x, "j": np.int64([0])})


def test_a_target_is_not_reused_where_a_zero_in_it_would_copy_a_positive_dimension():
    model = """g (float[a,b] x, int64[1] all) => (float[?,?] y) <int64[2] swap = {1, 0}> {
        flat = Reshape(x, all) same = Transpose<perm = [0]>(flat)
        s = Shape(x) t = Gather(s, swap) y = Reshape(same, t)
    }"""
    check(model, feeds=[{"x": np.ones((2, b), np.float32), "all": np.int64([-1])} for b in (3, 0)])


def test_a_minus_one_of_the_source_proves_the_sizes_beside_it():
    body = """f = Reshape(x, [0,-1]) s = Shape(x) a = Gather(s, [0]) b = Gather(s, [1]) c = Mul(b, [2])
              t = Concat<axis = 0>(a, [3], c) r = Reshape(x, t) m = ReduceMax(f) y = Add(r, m)"""
    check(typed(body, "float[n,k,6]"), "Reshape Reshape ReduceMax Add")


@pytest.mark.parametrize(("opset", "left"), [(8, "Unsqueeze Flatten"), (9, "Flatten")])
def test_flatten_takes_integers_from_opset_9(opset, left):
    body = "a = Unsqueeze<axes = [0]>(x) y = Flatten<axis = 3>(a)"
    check(typed(body, "float[n,k,l]", opset), left)


@pytest.mark.parametrize(
    ("opset", "axes", "fires"), [(10, "2,1", True), (10, "1,2", False), (11, "2,1", False)]
)
def test_the_axes_of_an_old_squeeze_are_sorted(opset, axes, fires):
    # The source passes onnx's checker only because the Loop hides the rank.
    model = f"""g (float[2,1,1,n] x, int64 trips) => (float[?,?] y) <bool yes = {{1}}> {{
        a = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] p) => (bool d, float[] q) {{
            d = Identity(c) q = Tanh(p)
        }}>
        y = Squeeze<axes = [{axes}]>(a)
    }}"""
    check(model, opset=opset, **{"fires" if fires else "stays": "sorted_squeeze_axes"})
