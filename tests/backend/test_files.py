"""Where the weights go, and models of any size."""

import os
import resource
import stat
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import assert_equivalent, assert_same, make_feeds, parse, run
from onnx import TensorProto
from sample_files import (
    contents,
    graph,
    model_of_graph,
    point,
    weighted,
    weights_everywhere,
    weights_of,
    write_external,
)

import onnxlathe
from onnxlathe.backend import emission, files, staged_file
from onnxlathe.ir import Builder, DType, Module, Tensor


def references(path):
    stored = onnx.load(path, load_external_data=False).graph.initializer
    return [{entry.key: entry.value for entry in tensor.external_data} for tensor in stored]


@pytest.mark.parametrize("external_source", [False, True])
@pytest.mark.parametrize("choice", [None, False, True])
def test_external_in_gives_external_out(tmp_path, external_source, choice):
    source, path, out = weighted(width=1000), tmp_path / "m.onnx", tmp_path / "out.onnx"
    (write_external if external_source else onnx.save)(source, path)
    onnxlathe.save(onnxlathe.load(path), out, external_data=choice)
    assert weights_of(out) == weights_of(path)
    if external_source if choice is None else choice:
        places = [(each["location"], each["offset"]) for each in references(out)]
        assert places == [("out.onnx.data", offset) for offset in ("0", "4096", "8192")]
    else:
        assert onnx.load(out) == source
        assert "out.onnx.data" not in contents(tmp_path)


@pytest.mark.parametrize("location", ["all", "one{}"])
@pytest.mark.parametrize("options", [None, {}, {"keep_functions": True}], ids=str)
def test_weights_in_subgraphs_functions_and_constants(tmp_path, location, options):
    source, out = weights_everywhere(), tmp_path / "out" / "out.onnx"
    out.parent.mkdir()
    module = onnxlathe.load(write_external(source, tmp_path / "m.onnx", location))
    assert onnxlathe.emit(module) == source
    onnxlathe.save(module if options is None else onnxlathe.optimize(module, **options), out)
    onnx.checker.check_model(out)
    assert out.stat().st_size < 2 * 8192
    assert_equivalent(source, onnx.load(out))
    for feeds in (make_feeds(source, trial) for trial in range(2)):
        assert_same(run(source, feeds), run(out, feeds))


@pytest.fixture
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_more_data_files_than_may_be_open(tmp_path, few_descriptors):
    path = write_external(weighted(300), tmp_path / "m.onnx", "w{}")
    onnxlathe.save(onnxlathe.optimize(onnxlathe.load(path)), tmp_path / "out.onnx")
    assert weights_of(tmp_path / "out.onnx") == weights_of(path)


def test_more_small_modules_than_files_may_be_open(tmp_path, few_descriptors):
    onnx.save(weighted(), tmp_path / "m.onnx")
    modules = [onnxlathe.load(tmp_path / "m.onnx") for _ in range(200)]
    assert onnxlathe.emit(modules[-1]) == weighted()


def test_a_result_too_large_for_one_file_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MESSAGE", 20_000)
    monkeypatch.setattr(emission, "MAX_MESSAGE", 20_000)
    onnxlathe.save(onnxlathe.lower(weighted()), tmp_path / "m.onnx")
    assert sorted(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]
    assert_equivalent(weighted(), onnx.load(tmp_path / "m.onnx"))


def test_five_gibibytes_are_not_read(tmp_path):
    size = 5 * 2**30
    with open(tmp_path / "data", "wb") as data:
        data.seek(size)
        data.write(np.arange(2, dtype=np.float32).tobytes())
    huge = point(TensorProto(name="huge", data_type=2, dims=[size]), location="data")
    last = point(TensorProto(name="y", data_type=1, dims=[2]), location="data", offset=size)
    (tmp_path / "m.onnx").write_bytes(model_of_graph(graph([], "", "y", [huge, last])).SerializeToString())
    module = onnxlathe.load(tmp_path / "m.onnx")
    assert "5,368,709,120 bytes" in str(module)
    with pytest.raises(onnxlathe.SaveError, match="use `save`"):
        onnxlathe.emit(module)
    with pytest.raises(onnxlathe.SaveError, match="use external data"):
        onnxlathe.save(module, tmp_path / "out.onnx", external_data=False)
    assert run(onnxlathe.emit(onnxlathe.optimize(module)), {})[0].tolist() == [0, 1]


@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize("external", [False, True])
def test_weights_are_streamed(tmp_path, monkeypatch, external, platform):
    onnx.save(weighted(2, width=3_000_001), tmp_path / "m.onnx")
    monkeypatch.setattr(staged_file.sys, "platform", platform)
    tracemalloc.start()
    try:
        onnxlathe.save(onnxlathe.load(tmp_path / "m.onnx"), tmp_path / "out.onnx", external_data=external)
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()
    assert weights_of(tmp_path / "out.onnx") == weights_of(tmp_path / "m.onnx")


def test_a_recipe_runs_once_when_it_is_written(tmp_path):
    runs, module = [], Module.empty(opset=18)
    build = Builder(module)
    ones = Tensor.derived(DType.FLOAT, (600_000,), lambda: runs.append(1) or np.ones(600_000), [])
    build.output(build.constant(ones), "y")
    assert not runs
    onnxlathe.save(module, tmp_path / "m.onnx")
    assert runs == [1]
    assert run(tmp_path / "m.onnx", {})[0].sum() == 600_000


def test_shapes_stay_inline(tmp_path):
    source = parse("g (float[2, 3] x) => (float[6] y) <int64[1] s = {6}> { y = Reshape(x, s) }")
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([6]), "s"))
    onnxlathe.save(onnxlathe.load(write_external(source, tmp_path / "m.onnx")), tmp_path / "out.onnx")
    assert references(tmp_path / "out.onnx") == [{}]


def test_references_that_were_not_read(tmp_path):
    path = write_external(weighted(), tmp_path / "m.onnx")
    module = onnxlathe.lower(onnx.load(path, load_external_data=False))
    onnxlathe.save(module, tmp_path / "beside.onnx")
    assert weights_of(tmp_path / "beside.onnx") == weights_of(path)
    (tmp_path / "sub").mkdir()
    for name, choice in [
        ("sub/m.onnx", None),
        ("m.onnx", None),
        ("inline.onnx", False),
        ("m.onnx.data", None),
    ]:
        with pytest.raises(onnxlathe.SaveError, match="were not read"):
            onnxlathe.save(module, tmp_path / name, external_data=choice)


@pytest.mark.parametrize("name", ["m.json", "m.txtpb", "m.onnxtxt", "m.pb", "m"])
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_the_extension_chooses_the_form(tmp_path, name):
    onnxlathe.save(onnxlathe.lower(weighted(width=4)), tmp_path / name)
    assert_equivalent(weighted(width=4), onnx.load(tmp_path / name))
    assert_equivalent(weighted(width=4), onnxlathe.emit(onnxlathe.load(tmp_path / name)))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "folder"),
        ("new/", "folder"),
        ("new/m.onnx", "create it"),
        ("a\0", "NUL"),
        ("m.json", "text form"),
        ("m.ort", "write a .onnx file"),
        ("m.ORT", "write a .onnx file"),
    ],
)
def test_bad_destination(tmp_path, name, cause):
    with pytest.raises(onnxlathe.SaveError, match=cause):
        onnxlathe.save(onnxlathe.lower(weighted()), f"{tmp_path}/{name}", external_data=True)
    assert not contents(tmp_path)


@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"])
def test_a_link_to_a_stream_that_is_redirected_to_a_file(tmp_path, folder):
    with open(tmp_path / "caught", "wb") as stream:
        (tmp_path / "stdout").symlink_to(f"{folder}/{stream.fileno()}")
        (tmp_path / "out").symlink_to("stdout")
        (tmp_path / "m.onnx.data").symlink_to("stdout")
        for name in ("stdout", "out"):
            with pytest.raises(onnxlathe.SaveError, match="a stream"):
                onnxlathe.save(onnxlathe.lower(weighted()), tmp_path / name)
        onnxlathe.save(onnxlathe.lower(weighted()), tmp_path / "m.onnx", external_data=True)
    assert references(tmp_path / "m.onnx")[0]["location"] == "m.onnx.1.data"
    assert all((tmp_path / name).is_symlink() for name in ("stdout", "out", "m.onnx.data"))


def test_a_link_to_itself_is_replaced(tmp_path):
    (tmp_path / "m.onnx").symlink_to("m.onnx")
    onnxlathe.save(onnxlathe.lower(weighted()), tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx") == weighted()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("may_give_away", [True, False])
def test_owner_and_group_stay(tmp_path, monkeypatch, may_give_away):
    path, fchown = tmp_path / "m.onnx", os.fchown
    onnx.save(weighted(), path)
    os.chown(path, 1234, 5678)

    def change(descriptor, owner, group):
        if owner != -1 and not may_give_away:
            raise PermissionError
        fchown(descriptor, owner, group)

    monkeypatch.setattr(os, "fchown", change)
    onnxlathe.save(onnxlathe.load(path), path, external_data=True)
    owners = [(each.stat().st_uid, each.stat().st_gid) for each in tmp_path.iterdir()]
    assert owners == [(1234 if may_give_away else 0, 5678)] * 2


def test_permissions_stay(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(weighted(), path)
    path.chmod(0o600)
    onnxlathe.save(onnxlathe.load(path), path, external_data=True)
    assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()] == [0o600, 0o600]


SPLITS = {
    "direct": "parts = SplitToSequence(x, sizes)",
    "through no-ops": "a = Identity(sizes)  b = Cast<to = 7>(a)  parts = SplitToSequence(x, b)",
    "in a branch": """parts = If(c) <
        then_branch = a () => (seq(float[?]) p) { p = SplitToSequence(x, sizes) },
        else_branch = b () => (seq(float[?]) q) { q = SequenceConstruct(x) }>""",
    "as an argument": "parts = local.Outer(x, sizes)",
    "as a result": "a = local.Same(sizes)  parts = SplitToSequence(x, a)",
    "in a Constant": "a = Constant<value = int64[200] {ONES}>()  parts = SplitToSequence(x, a)",
    "as an attribute": "parts = local.Given<sizes = int64[200] {ONES}>(x)",
}
SPLITTERS = [
    "Inner (v, s) => (r) { r = SplitToSequence(v, s) }",
    "Outer (v, s) => (r) { r = local.Inner(v, s) }",
    "Same (v) => (r) { r = Identity(v) }",
    "Given <sizes> (v) => (r) { s = Constant<value: tensor = @sizes>()  r = SplitToSequence(v, s) }",
]


@pytest.mark.parametrize("form", SPLITS)
def test_what_shape_inference_reads_stays_in_the_model_file(tmp_path, form):
    text = f"""g (int64[200] i, bool c) => (int64 y)
        <int64[200] sizes = {{ONES}}, int64[200] table = {{ONES}}> {{
        t = Gather(table, i)  x = Cast<to = 1>(t)  {SPLITS[form]}  y = SequenceLength(parts) }}"""
    text += "".join(f'<domain: "local", opset_import: ["": 18, "local": 1]> {each}' for each in SPLITTERS)
    module = onnxlathe.lower(parse(text.replace("ONES", ",".join("1" * 200)), local=1))
    onnxlathe.save(module, path := tmp_path / "out.onnx", external_data=True)
    onnx.checker.check_model(path, full_check=True)
    feeds = {"i": np.arange(200, dtype=np.int64), "c": np.array(True)}
    assert onnxruntime.InferenceSession(path).run(None, feeds) == [200]
    assert references(path)[1]["location"] == "out.onnx.data"


def test_the_indices_of_an_early_one_hot_stay_in_the_model_file(tmp_path):
    indices = ",".join("1" * 200)
    text = f"""g (float[2] x) => (float[200,3] y) <int64[200] i = {{{indices}}}, int64 n = {{3}}> {{
        y = OneHot(i, n, x) }}"""
    onnxlathe.save(onnxlathe.lower(parse(text, 10)), path := tmp_path / "out.onnx", external_data=True)
    assert onnxruntime.InferenceSession(path).run(None, {"x": np.float32([0, 1])})[0].sum() == 200


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names")
@pytest.mark.parametrize(("name", "data_file"), [("c:best.onnx", None), ("out.onnx", "d:weights")])
def test_a_name_like_a_drive_loads_again(tmp_path, name, data_file):
    source = weighted(width=1000)
    for _ in range(2):  # the second save replaces a pair of files
        onnxlathe.save(onnxlathe.lower(source), tmp_path / name, external_data=True, data_file=data_file)
    assert onnxlathe.emit(onnxlathe.load(tmp_path / name)) == source
    onnxruntime.InferenceSession(tmp_path / name)


@pytest.mark.parametrize("extension", ["onnxtxt", "json", "txtpb"])
def test_text_with_a_control_character_loads_again(tmp_path, extension):
    module = onnxlathe.lower(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    module.metadata["log"] = "\x1b[32mok"
    onnxlathe.save(module, path := tmp_path / f"model.{extension}")
    assert onnxlathe.load(path).metadata["log"] == "\x1b[32mok"


@pytest.mark.parametrize("extension", ["onnxtxt", "txtpb"])
def test_text_that_would_not_load_is_not_written(tmp_path, extension):
    module = onnxlathe.lower(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    Builder(module).constant(np.ones(3, np.complex64), name="z" if extension == "onnxtxt" else "\udcff")
    with pytest.raises(onnxlathe.SaveError, match="cannot hold the model"):
        onnxlathe.save(module, tmp_path / f"model.{extension}")
    assert not os.listdir(tmp_path)
