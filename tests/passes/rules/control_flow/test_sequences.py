import harness
import numpy as np
import pytest
from harness import check, fired_on_malformed, typed, untyped
from layer_models import model
from regions import branch, graph, with_trips

import onnxlathe

PAIR = "s = SequenceConstruct(x, z)"


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        (
            "edit_known_sequence",
            PAIR + "t = SequenceInsert(s, z, i0) u = SequenceErase(t) a = SequenceAt(u, back) y = Sin(a)",
            "Sin",
        ),
        (
            "known_length",
            PAIR + "l = SequenceLength(s) y = Mul(x, f)".replace("y =", "f = Cast<to = 1>(l) y ="),
            "Mul",
        ),
        (
            "known_element",
            """s = SplitToSequence(x, sizes) a = SequenceAt(s, i0) b = SequenceAt(s, i1)
               y = Concat<axis = 0>(b, a)""",
            "Split Concat",
        ),
        ("known_element", "s = SplitToSequence<keepdims = 0>(q) y = SequenceAt(s, back)", "Gather"),
        (
            "concat_known_sequence",
            PAIR + "a = ConcatFromSequence<axis = 0, new_axis = 1>(s) y = ReduceMax<keepdims = 0>(a, axis)",
            "Concat Reshape ReduceMax",
        ),
        (
            "concat_known_sequence",
            PAIR + "a = ConcatFromSequence<axis = -1, new_axis = 1>(s) y = ReduceMax<keepdims = 0>(a, one)",
            "Unsqueeze Unsqueeze Concat ReduceMax",
        ),
        (
            "known_optional",
            "o = Optional(x) h = OptionalHasElement(o)"
            + branch("h", "p = OptionalGetElement(o)", "r = Neg(z)", "a")
            + "y = Sin(a)",
            "Sin",
        ),
    ],
)
def test_fires(rule, body, left):
    check(graph(body), left, fires=rule, feeds=with_trips(body))


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("edit_known_sequence", PAIR + "m = Min(n, i1) t = SequenceErase(s, m) y = SequenceAt(t, i0)"),
        ("known_length", "s = SplitToSequence(q) l = SequenceLength(s) f = Cast<to = 1>(l) y = Mul(x, f)"),
        ("known_element", PAIR + "m = Min(n, i1) y = SequenceAt(s, m)"),
        ("concat_known_sequence", "s = SplitToSequence(x) y = ConcatFromSequence<axis = 0>(s)"),
    ],
)
def test_stays(rule, body):
    check(graph(body), stays=rule)


@pytest.mark.parametrize(
    "body",
    [
        "u = Squeeze(x) s = SplitToSequence<axis = 1>(u, i1) y = SequenceAt(s, i0)",
        "k = Min(j, [2]) r = Sub([4], k) t = Concat<axis = 0>(k, r) s = SplitToSequence<axis = 1>(x, t)"
        " y = SequenceAt(s, i0)",
        "s = SplitToSequence<axis = 1>(x) k = Squeeze(j) y = SequenceAt(s, k)",
        "k = Add(i1, i1) s = SplitToSequence(x, k) y = SequenceAt(s, i0)",
        "s = SplitToSequence<axis = 1, keepdims = 0>(x, i1) a = SequenceAt(s, i0) y = Size(a)",
    ],
)
def test_an_unknown_chunk_stays(body):
    check(typed(body), stays="known_element")


@pytest.mark.parametrize("item", ["a = Transpose<perm = [1,0,2]>(x)", "a = Sin(x)"])
@pytest.mark.parametrize("axis", [0, 1])
def test_stacking_tensors_of_dynamic_shape(item, axis):
    body = f"""{item} b = Neg(a) s = SequenceConstruct(a, b)
        y = ConcatFromSequence<axis = {axis}, new_axis = 1>(s)"""
    check(typed(body, "float[n,k,6]"), fires="concat_known_sequence")


@pytest.mark.parametrize(("second", "shape", "outcome"), [("p", (0,), "stays"), ("p,q", (4, 0), "fires")])
def test_stacking_empty_tensors_of_different_shapes(second, shape, outcome):
    model = f"""g (float[n,3] a, float[{second}] b) => (float[?,?,?] y) {{
        s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 0, new_axis = 1>(s) }}"""
    feeds = {"a": np.ones((0, 3), np.float32), "b": np.ones(shape, np.float32)}
    check(model, feeds=feeds, **{outcome: "concat_known_sequence"})


def test_stacking_one_tensor_of_unknown_rank():
    body = """a = Squeeze(x) s = SequenceConstruct(a, a)
        t = ConcatFromSequence<axis = 0, new_axis = 1>(s) y = Size(t)"""
    check(typed(body, "float[n,k,6]"), fires="concat_known_sequence")


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("known_element", "s = SequenceConstruct(x) y = SequenceAt(s, i1)"),
        ("known_element", "s = SequenceConstruct(x) k = Squeeze([-2]) y = SequenceAt(s, k)"),
        ("known_element", "s = SplitToSequence<axis = 1>(x, [4]) y = SequenceAt(s, i1)"),
        ("known_element", "s = SplitToSequence<axis = 1>(x) y = SequenceAt(s, [9,9])"),
        ("known_length", "s = SplitToSequence<axis = 1>(x, i0) y = SequenceLength(s)"),
        ("known_length", "s = SplitToSequence<axis = 3>(x) y = SequenceLength(s)"),
        (
            "edit_known_sequence",
            "s = SequenceConstruct(x, z) t = SequenceErase(s, [2]) y = SequenceAt(t, i0)",
        ),
        ("known_optional", "o = Optional<type = float[3]>() y = OptionalGetElement(o)"),
    ],
)
def test_a_malformed_sequence_or_optional_stays(rule, body):
    assert rule not in fired_on_malformed(untyped(body))


def test_an_optional_map_stays_since_identity_cannot_take_one():
    """No operator gives such a value, but OptionalGetElement passes it on."""
    maps = "seq(map(int64, float))"
    source = harness.parse(f"g ({maps} x) => ({maps} y) {{ y = OptionalGetElement(x) }}")
    assert harness.op_types(onnxlathe.optimize(source)) == ["OptionalGetElement"]


@pytest.mark.parametrize(
    ("sizes", "read", "fires"),
    [
        ("int64 k[2]", "SequenceAt(s, @-1)", True),
        ("int64 k[2]", "SequenceAt(s, j)", False),
        ("int64 k[2]", "ConcatFromSequence<axis=0>(s)", False),
        ("int64 k[m]", "SequenceAt(s, @1)", False),
        ("int32 k[2]", "SequenceAt(s, @1)", False),
    ],
)
def test_split_by_computed_sizes(sizes, read, fires):
    source = model(
        f"x[n,2] {sizes} int64 j[]",
        f"s = SplitToSequence(x, k); y = SequenceAt(s, @0); z = {read}",
        outputs="y z",
    )
    data = np.arange(6, dtype="f").reshape(3, 2)
    feeds = [{"x": data, "k": np.array(k, sizes[:5]), "j": np.array(1)} for k in ([1, 2], [0, 3])]
    check(source, feeds=feeds, **{"fires" if fires else "stays": "split_by_computed_sizes"})


def test_a_matrix_of_sizes_is_a_list():
    model = """g (float[3] x) => (float[?] y) <int64[1,2] sizes = {1,2}, int64 i = {1}> {
        s = SplitToSequence(x, sizes) y = SequenceAt(s, i) }"""
    harness.assert_equivalent(source := harness.parse(model), onnxlathe.optimize(source))
