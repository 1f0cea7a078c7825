"""Fixing sizes and inputs, and changing the interface, as a user's program does it."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import session

import onnxlathe
import onnxlathe.debug
from onnxlathe import OptionError, optimize
from onnxlathe.testing import op_types, parse

DECODER = """g (int64[b,seq] ids, float[b,"{mask}"] mask, float[b,past] kv_0, float[b,past] kv_1)
    => (float[b,total] y) {{ f = Cast<to=1>(ids)
    s = Add(kv_0, kv_1) c = Concat<axis=1>(s, f) y = Mul(c, mask) }}"""
SWITCH = """g (float[1,2,3] x, bool[1] flag, float[1] spare) => (float[1,6] y) <int64[2] to = {1, 6}> {
    r = Reshape(x, to)
    y = If(flag) <then_branch = t () => (float[1,6] p) { p = Sin(r) },
                  else_branch = e () => (float[1,6] q) { q = Add(r, spare) }> }"""
PLAIN = "g (float[2] x, int64[2] k) => (float[2] y) { h = Gather(x, k) y = Neg(h) }"


def shapes(values):
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}


def decoder(mask="past + seq"):
    return parse(DECODER.format(mask=mask))


@pytest.mark.parametrize(
    ("mask", "dims", "size"),
    [
        ("past + seq", {"seq": 2, "past": 9}, 11),
        ("past + seq", {"seq": "n", "past": "m"}, "m + n"),
        ("past + seq", {"seq": 1}, "past + 1"),
        ("2*past - (past//1) + seq", {"seq": 2, "past": 9}, 11),
        ("past + 1", {"seq": 1, "past": 9}, 10),
        ("past + 1", {"seq": 2, "past": 9}, "past + 1"),
        ("past + 1", {"seq": 2, "past": 9, "past + 1": 11}, 11),
    ],
)
def test_derived_names_follow(mask, dims, size):
    assert shapes(optimize(decoder(mask), dims={"b": 1, **dims}).graph.input)["mask"] == [1, size]


def test_outputs_follow_the_dimensions():
    assert shapes(optimize(decoder(), dims={"b": 1, "seq": 2, "past": 3}).graph.output) == {"y": [1, 5]}


def test_a_wildcard_gives_way_to_a_name():
    result = optimize(decoder(), input_shapes={"kv_1": [2, 1], "kv_*": [2, 4]})
    assert [shapes(result.graph.input)[name] for name in ("kv_0", "kv_1")] == [[2, 4], [2, 1]]


@pytest.mark.parametrize("value", [True, [True], 1, np.array([True])])
def test_a_fixed_input_selects_a_branch(value):
    result = optimize(parse(SWITCH), input_values={"flag": value})
    assert sorted(op_types(result)) == ["Reshape", "Sin"]
    assert list(shapes(result.graph.input)) == ["x", "spare"]
    assert list(shapes(optimize(result, drop_unused_inputs=True).graph.input)) == ["x"]


def test_types_and_names():
    types = {"x": "uint8", "k": np.int32, "y": "float16"}
    result = optimize(parse(PLAIN), io_types=types, rename={"x": "k", "k": "x", "y": "h"}, verify_each=True)
    onnx.checker.check_model(result, full_check=True)
    (got,) = session(result).run(["h"], {"k": np.uint8([3, 200]), "x": np.int32([1, 0])})
    assert (got.dtype, got.tolist()) == (np.float16, [-200, -3])


def test_metadata_is_stripped():
    source = parse("g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    graph = source.graph
    for each in (source, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        each.doc_string = "secret"
        each.metadata_props.add(key="trace", value="secret")
    assert b"secret" in optimize(source).SerializeToString()
    assert b"secret" not in optimize(source, strip_metadata=True).SerializeToString()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"batch": 1}}, "no input has a dimension named 'batch'; give one of b,"),
        ({"dims": {"b": -1}}, "cannot be -1"),
        ({"dims": ["b"]}, "takes a mapping"),
        ({"input_shapes": {"cache*": [1, 1]}}, "matches none"),
        ({"input_values": {"id": 1}}, "no input 'id'"),
        ({"input_values": {"ids": 0.5}}, "takes int64"),
        ({"input_values": {"ids": [[[1]]]}}, "has shape"),
        ({"rename": {"ids": "mask"}}, "is taken"),
        ({"rename": {"f": "g"}}, "not an input or output"),
        ({"io_types": {"ids": "integer"}}, "not an element type"),
        ({"io_types": {"ids": "complex64"}}, "cannot be cast"),
    ],
)
def test_what_does_not_fit_is_named(options, message):
    with pytest.raises(OptionError, match=message):
        optimize(decoder(), **options)


def command(tmp_path, text, *words):
    onnx.save(parse(text), tmp_path / "m.onnx")
    done = subprocess.run(
        [sys.executable, "-m", "onnxlathe", "m.onnx", "o.onnx", "--json", *words],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), onnx.load(tmp_path / "o.onnx").graph


def test_all_flags_together_pass_the_check(tmp_path):
    words = "--batch n --input-values flag=true --io-types x:uint8 --rename x=image,y=out:0"
    words += " --drop-unused-inputs --strip-metadata --require-check"
    report, graph = command(tmp_path, SWITCH, *words.split())
    assert report["check"]["status"] == "passed"
    assert shapes([*graph.input, *graph.output]) == {"image": ["n", 2, 3], "out:0": ["n", 6]}


def test_dimensions_and_wildcards_as_flags(tmp_path):
    words = "--dims b=2 seq=1,past=4 --input-shapes kv_*:2,4 --require-check".split()
    assert shapes(command(tmp_path, DECODER.format(mask="past + seq"), *words)[1].output) == {"y": [2, 5]}


@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize("data", [None, {"image": np.arange(18).reshape(3, 6)}])
def test_bisection_finds_a_rule_that_is_wrong_only_for_the_new_batch(tmp_path, old, data):
    @onnxlathe.rule("Softmax")
    def only_in_threes(op, build):
        return build.op("Div", op.operands[0], 1.0) if op.result.shape[0] == 3 else None

    text = f"g (float[{old},6] x) => (float[{old},6] y) {{ s = Softmax(x) y = Neg(s) }}"
    options = {"batch": 3, "rename": {"x": "image"}, "io_types": {"x": "int8"}, "test_data": data}
    assert onnxlathe.debug.bisect(parse(text), **options) is None
    culprit = onnxlathe.debug.bisect(
        parse(text), rules=[only_in_threes], reproducer=tmp_path / "r.onnx", **options
    )
    assert (culprit.rule, culprit.reproduces) == ("only_in_threes", True)


@pytest.fixture
def stored(tmp_path):
    """The path of a model whose weights are in model.onnx_data, and those weights."""
    source = parse("g (float[1024] x) => (float[1024] y) { h = Identity(x) y = Mul(h, w) }")
    weights = np.arange(1024, dtype=np.float32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(source, path := tmp_path / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    return path, weights


def test_saving_in_place_keeps_the_name_of_the_data_file(stored):
    path, weights = stored
    onnxlathe.save(optimize(path), path, data_file="model.onnx_data")
    assert {each.name for each in path.parent.iterdir()} == {"model.onnx", "model.onnx_data"}
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]), weights)


def test_the_flag_names_the_data_file(stored):
    folder = stored[0].parent
    words = ["-m", "onnxlathe", "model.onnx", "out.onnx", "--data-file", "w.bin", "--require-check"]
    subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)
    assert {each.name for each in folder.iterdir()} == {"model.onnx", "model.onnx_data", "out.onnx", "w.bin"}
    assert onnxlathe.debug.check(stored[0], folder / "out.onnx")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model.onnx_data", "the source needs it"),
        ("model.onnx", "the source needs it"),
        ("out.onnx", "the model itself"),
        ("inner/w.bin", "beside its model"),
        ("", "beside its model"),
    ],
)
def test_a_data_file_takes_the_place_of_nothing_that_is_needed(stored, name, message):
    folder = stored[0].parent
    before = {each: each.read_bytes() for each in folder.iterdir()}
    with pytest.raises(onnxlathe.Error, match=message):
        onnxlathe.save(onnxlathe.load(stored[0]), folder / "out.onnx", data_file=name)
    assert {each: each.read_bytes() for each in folder.iterdir()} == before


@pytest.mark.parametrize(
    "options",
    [{"batch": 4}, {"rename": {"q": "r"}}, {"io_types": {"y": "complex64"}}, {"input_values": {"q": 1}}],
)
def test_a_module_is_unchanged_after_an_option_failed(options):
    source = parse("g (float[2,n] x) => (float[2,n] y) { h = Identity(x) y = Softmax<axis=0>(h) }")
    module = onnxlathe.lower(source)
    with pytest.raises(OptionError):
        optimize(module, dims={"n": 3}, **options)
    assert onnxlathe.emit(module) == source


def test_dumps_and_explanations_follow_a_new_batch(tmp_path):
    words = "--batch 4 --dump-dir dumps --dump-format onnx --explain r --report r.html --verify-each"
    command(tmp_path, SWITCH, *words.split())
    dumps = [onnx.load(path).graph for path in sorted((tmp_path / "dumps").glob("*.onnx"))]
    assert [shapes(graph.input)["x"][0] for graph in dumps] == [1] + [4] * (len(dumps) - 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_axes": {"x": 1}}, "give --batch too"),
        ({"dims": {"n": 10**23}}, "dimension 'n' cannot be"),
        ({"input_values": {"x": 1}}, "one number cannot fill input 'x'"),
    ],
)
def test_options_that_cannot_take_effect(options, message):
    with pytest.raises(OptionError, match=message):
        optimize(parse("g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }"), **options)


def test_generated_integers_stay_where_the_source_is_finite():
    model = parse("""g (float[n,16] x) => (float[n,16] y) <float k = {2}> {
        a = Mul(x, k)  p = Softmax(a)  y = Log(p) }""")
    assert "LogSoftmax" in op_types(optimize(model, io_types={"x": "uint8"}))
    assert onnxlathe.debug.bisect(model, io_types={"x": "uint8"}) is None


def test_a_value_that_overflows_its_input_is_refused():
    model = parse("g (float16[2] x, float16 fill) => (float16[2] y) { y = Add(x, fill) }")
    with pytest.raises(OptionError, match="input 'fill' takes float16"):
        optimize(model, input_values={"fill": -1e9})
    result = optimize(model, input_values={"fill": -np.inf})
    (y,) = session(result).run(None, {"x": np.ones(2, np.float16)})
    np.testing.assert_array_equal(y, [-np.inf, -np.inf])
