"""The inputs that a check generates, and the types that it can feed."""

import json

import ml_dtypes
import numpy as np
import pytest
from harness import parse

import onnxlathe
from onnxlathe.debug import check
from onnxlathe.debug.compare.reference import Reference
from onnxlathe.debug.inputs import generator
from onnxlathe.debug.runtime.runner import Runner

DECODER = """g (float[batch, seq] x, float[batch, old] cache, float[batch, M] mask)
    => (float[?, ?] y, float[?, ?] present) <int64[1] zero = {0}, int64[1] one = {1}> {
    present = Concat <axis = 1> (cache, x)  %s }"""
ADDED = "y = Add(present, mask)"
SLICED = "n = Shape <start = 1> (present)  cut = Slice(mask, zero, n, one)  y = Add(present, cut)"
UNRELATED = "y = Abs(mask)"


def renamed(text, **names):
    """ONNX's text syntax has no formulas."""
    model = parse(text)
    for dim in (dim for each in model.graph.input for dim in each.type.tensor_type.shape.dim):
        if dim.dim_param in names:
            dim.dim_param = names[dim.dim_param]
    return model


def cases(model, kind="cases"):
    with Runner(model) as runner:
        made = generator.Generator(onnxlathe.infer(runner.module), runner.run)
        first = made.cases()
        return first if kind == "cases" else made.cases_with_ones()


def test_each_dimension_is_tried_at_one():
    model = parse("g (float[n,h,w] x, float[m] z) => (float[n,h,?] y) { y = Add(x, z) }")
    found = [[array.shape for array in feeds.values()] for feeds, _ in cases(model, "ones")]
    assert found == [[(1, 5, 6), (6,)], [(2, 1, 6), (6,)], [(2, 5, 1), (1,)], [(2, 5, 6), (1,)]]


def shapes(model):
    return [[array.shape for array in feeds.values()] for feeds, _ in cases(model)]


@pytest.mark.parametrize(
    ("mask", "body"),
    [
        ("old + seq", UNRELATED),
        ("old + 1", UNRELATED),
        ("total_length", UNRELATED),
        ("width", ADDED),
        ("width", SLICED),
        ("2*seq", ADDED),
    ],
)
def test_a_mask_covers_the_cache_and_the_new_tokens(mask, body):
    lengths = [tuple(shape[1] for shape in each) for each in shapes(renamed(DECODER % body, M=mask))]
    assert len(lengths) == 5
    assert all(total == new + old for new, old, total in lengths)
    assert {(521, 131, 652), (7, 0, 7), (1, 300, 301)} <= set(lengths)


@pytest.mark.parametrize(
    ("name", "size"),
    [("2*n + 1", 11), ("(n - 1)//2", 2), ("n//0", 6), ("f(n)", 6), ("a.b", 6), ("(n", 6)],
)
def test_a_formula_gives_its_size_and_any_other_name_is_free(name, size):
    model = renamed(
        "g (float[n] x, float[M] z) => (float[?] y, float[?] w) { y = Abs(x)  w = Abs(z) }", M=name
    )
    assert shapes(model)[0] == [(5,), (size,)]


def test_images_get_large_awkward_sizes_and_room_for_their_kernels():
    kernel = ", ".join(["1"] * 20)
    model = parse(f"""g (float[n, 1, h, w] x) => (float[?, ?, ?, ?] y)
        <float[1, 1, 20, 1] k = {{{kernel}}}> {{ y = Conv(x, k) }}""")
    assert shapes(model) == [[(2, 1, 25, 6)], [(3, 1, 28, 9)], [(1, 1, 375, 500)]]


def test_a_state_gets_the_batch_on_its_inner_axis():
    model = parse(
        """g (float[?, ?] x, float[1, ?, 1] state) => (float[?, ?] y) <int64[1] zero = {0}> {
        s = Squeeze(state, zero)  both = com.microsoft.Trilu(s)  y = Concat <axis = 1> (both, x) }""",
        **{"com.microsoft": 1},
    )
    assert shapes(model) == [[(2, 5), (1, 2, 1)], [(3, 8), (1, 3, 1)], [(1, 521), (1, 1, 1)]]


def test_a_fault_from_512_tokens_on_is_found():
    text = """g (float[1, n] x) => (float[1, n] y) <int64 limit = {%d}> {
        n = Size(x)  short = Less(n, limit)  m = Neg(x)  y = Where(short, x, m) }"""
    assert check(parse(text % 9999), parse(text % 512)).status == "failed"


def test_a_set_is_kept_within_memory():
    model = parse("""g (float[1, h, w] x) => (float y) {
        row = Flatten(x)  column = Transpose(row)  all = Mul(row, column)
        y = ReduceMax <keepdims = 0> (all) }""")
    assert shapes(model)[-1] == [(1, 37, 50)]


def test_a_slow_large_set_is_given_up(monkeypatch):
    monkeypatch.setattr(generator, "_PATIENCE_SECONDS", 0.01)
    model = parse("""g (float[n] x) => (float[n] y)
        <int64 few = {20}, int64 many = {1000000000}, int64 none = {0}> {
        n = Size(x)  long = Greater(n, few)  trips = Where(long, many, none)
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t) {
            d = Identity(c)  t = Neg(s) }> }""")
    assert check(model, model).skipped == (
        "the large set was left out, since the source does not run on x[521]: it takes over 0.01 s",
    )


def test_a_set_that_does_not_run_is_named(cli, write):
    table = ", ".join(["1"] * 10)
    write(f"""g (float[n] x) => (float[n] y)
        <float[10] t = {{{table}}}, int64 zero = {{0}}, int64 one = {{1}}> {{
        n = Size(x)  r = Range(zero, n, one)  p = Gather(t, r)  y = Add(x, p) }}""")
    verdict = json.loads(cli("in.onnx --require-check --json").out)["check"]
    (skipped,) = verdict["skipped"]
    assert skipped.startswith("the large set was left out, since the source does not run on x[521]: ")
    assert verdict["detail"] == f"equal outputs on 3 sets of generated inputs; {skipped}"
    assert skipped in cli("in.onnx --check --quiet").err


def test_tokens_stay_varied_beside_an_input_that_must_be_0_or_1():
    rows = ", ".join(map(str, range(50)))
    model = parse(f"""g (int64[n] ids, int64[n] kinds) => (float[n] y)
        <float[50] a = {{{rows}}}, float[2] b = {{1, 2}}> {{
        p = Gather(a, ids)  q = Gather(b, kinds)  y = Add(p, q) }}""")
    feeds, _ = cases(model)[-1]
    assert (set(feeds["ids"]), set(feeds["kinds"])) == (set(range(50)), {0, 1})


def test_a_mask_that_a_runtime_op_takes_a_length_from_is_all_ones():
    model = parse(
        """g (int64[1, n] mask) => (int64[?] y) <int64 zero = {0}> {
        n = ReduceSum <keepdims = 0> (mask)  y = com.microsoft.Range(zero, n) }""",
        **{"com.microsoft": 1},
    )
    assert [len(outputs["y"]) for _, outputs in cases(model)] == [5, 8, 521]


NARROW = {"bfloat16": 16, "float8e4m3fn": 17, "float8e5m2": 19, "uint4": 21, "int4": 22}


@pytest.mark.parametrize("type_", NARROW)
def test_narrow_types_are_fed_and_compared(type_):
    text = f"""g ({type_}[n] x, float[n] z) => ({type_}[n] y, float[n] w) {{
        f = Cast <to = 1> (x)  a = %s(f, f)  y = Cast <to = {NARROW[type_]}> (a)  w = Abs(z) }}"""
    source = parse(text % "Max", opset=21)
    for feeds, outputs in Reference(source).cases:
        assert outputs["y"].dtype == feeds["x"].dtype
        assert outputs["y"].tolist() == feeds["x"].tolist()
    assert check(source, source).detail == "equal outputs on 4 sets of generated inputs"
    assert check(source, parse(text % "Sub", opset=21)).output == "y"


@pytest.mark.parametrize(
    ("type_", "stored"),
    [
        ("bfloat16", ml_dtypes.bfloat16),
        ("bfloat16", np.float64),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("float8e5m2", np.float32),
        ("int4", ml_dtypes.int4),
        ("int4", np.int64),
    ],
)
def test_given_narrow_inputs_keep_their_values(tmp_path, type_, stored):
    model = parse(f"g ({type_}[3] x) => (float[3] y) {{ y = Cast <to = 1> (x) }}", opset=21)
    data = {"x": np.array([-3, 0, 6]).astype(stored)}
    np.savez(tmp_path / "data.npz", **data)
    given = Reference(model, [data, tmp_path / "data.npz"]).cases
    assert [outputs["y"].tolist() for _, outputs in given] == [[-3, 0, 6]] * 2


def test_sizes_that_fail_are_not_tried_with_every_kind_of_floats():
    model = parse("g (float[n] x) => (float[?,2] y) <int64[2] s = {-1,2}> { y = Reshape(x, s) }")
    tried = []
    with Runner(model) as runner:

        def run(feeds, seconds):
            tried.append(feeds["x"].shape)
            return runner.run(feeds, seconds)

        feeds, _ = generator.Generator(onnxlathe.infer(runner.module), run).first_case()
    assert feeds["x"].size % 2 == 0 and tried.count(tried[0]) == 2
