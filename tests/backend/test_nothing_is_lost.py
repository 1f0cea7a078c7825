"""After a fault at any step, the destination is the old model or the new one, whole."""

import errno
import io
import itertools
import os
import shutil
import signal

import onnx
import pytest
from harness import assert_same, make_feeds, run
from sample_files import contents, weighted, weights_of, write_external

import onnxlathe
from onnxlathe.backend import staged_file
from onnxlathe.frontend import loader
from onnxlathe.ir import Builder

WIDTH = 20_000  # large enough to be spliced
OLD = weighted(2, width=WIDTH)


@pytest.fixture(autouse=True)
def weights_stay_on_disk(monkeypatch):
    monkeypatch.setattr(loader, "_READ_WHOLE", 0)


def edited(path):
    """The model with another first weight, so that every offset changes."""
    module = onnxlathe.load(path)
    first = module.value("w0")
    first.replace_uses(Builder(module).constant(first.tensor.array() + 1, name="new"))
    del module.graph.initializers[first]
    return module


def inject(patch, step, fault):
    """Have `fault` strike before or after the step-th thing that touches the disk."""
    steps = itertools.count()

    def guarded(action):
        def call(*arguments):
            if next(steps) == step:
                fault()
            result = action(*arguments)
            if next(steps) == step:
                fault()
            return result

        return call

    class File(io.FileIO):
        write = guarded(io.FileIO.write)

    for name in ("replace", "sendfile", "fsync"):
        patch.setattr(os, name, guarded(getattr(os, name)))
    patch.setattr(
        staged_file, "open", lambda path, *_, **__: io.BufferedWriter(File(path, "x")), raising=False
    )


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def finishes(job, step, fault):
    if fault is kill:
        if (child := os.fork()) == 0:
            try:
                inject(pytest.MonkeyPatch(), step, fault)
                job()
                os._exit(0)
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return code == 0
    with pytest.MonkeyPatch.context() as patch:
        inject(patch, step, fault)
        try:
            job()
        except KeyboardInterrupt:
            return False
        except onnxlathe.SaveError as failure:
            assert "free some space" in str(failure)
            return False
    return True


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("fault", [full_disk, interrupt, kill])
@pytest.mark.parametrize("external", [False, True], ids=["to inline", "to external"])
@pytest.mark.parametrize("old", [None, onnx.save, write_external], ids=["new", "inline", "external"])
def test_a_fault_at_every_step(tmp_path, old, external, fault):
    source, folder = write_external(OLD, tmp_path / "source.onnx"), tmp_path / "work"
    path = folder / "m.onnx"
    before, after = weights_of(source), [t.raw_data for t in onnxlathe.emit(edited(source)).graph.initializer]
    for step in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if old:
            old(OLD, path)
        files, module = contents(folder), edited(path if old else source)

        def job(module=module):
            onnxlathe.save(module, path, external_data=external)

        if finishes(job, step, fault):
            break
        now = weights_of(path) if old or path.exists() else before
        assert now in (before, after)
        if fault is not kill:
            assert now == after or contents(folder) == files
            assert not list(folder.glob(".*"))
            job()
            assert weights_of(path) == after
    assert step > 5
    assert weights_of(path) == after
    assert set(contents(folder)) <= {"m.onnx", "m.onnx.data"}


@pytest.mark.parametrize("write", [onnx.save, write_external])
def test_in_place_twice(tmp_path, write):
    path, results = tmp_path / "m.onnx", []
    write(OLD, path)
    for _ in range(2):
        onnxlathe.save(onnxlathe.optimize(onnxlathe.load(path)), path)
        results.append(contents(tmp_path))
    assert results[0] == results[1]
    assert weights_of(path) == [tensor.raw_data for tensor in OLD.graph.initializer]


@pytest.mark.parametrize("write", [onnx.save, write_external])
def test_a_module_outlives_its_source(tmp_path, write):
    path = tmp_path / "m.onnx"
    write(OLD, path)
    module = edited(path)
    want = onnxlathe.emit(module)
    for external in (None, True, False, True):
        onnxlathe.save(module, path, external_data=external)
        assert onnxlathe.emit(module) == want == onnxlathe.emit(onnxlathe.load(path))


def test_a_module_outlives_a_data_file_that_was_not_open(tmp_path):
    source = weighted(30)
    path = write_external(source, tmp_path / "29", "{}.data")
    module = onnxlathe.load(path)
    onnxlathe.save(module, path)
    assert onnxlathe.emit(module) == source == onnxlathe.emit(onnxlathe.load(path))


def test_the_source_data_stays_for_another_destination(tmp_path):
    path = write_external(OLD, tmp_path / "renamed.onnx", "m.onnx.data")
    files = contents(tmp_path)
    onnxlathe.save(edited(path), tmp_path / "m.onnx")
    with pytest.raises(onnxlathe.SaveError, match="source's data file"):
        onnxlathe.save(edited(path), tmp_path / "m.onnx.data")
    assert files.items() <= contents(tmp_path).items()
    assert weights_of(tmp_path / "m.onnx")[0] == weights_of(path)[1]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_saving_over_a_link_leaves_its_target(tmp_path, link):
    target, path = write_external(OLD, tmp_path / "target.onnx"), tmp_path / "m.onnx"
    files = contents(tmp_path)
    link(target, path)
    onnxlathe.save(edited(path), path)
    assert files.items() <= contents(tmp_path).items()
    assert weights_of(path) != weights_of(target)


def test_a_linked_model_keeps_the_data_that_it_shares(tmp_path):
    target, path = write_external(OLD, tmp_path / "target.onnx", "m.onnx.data"), tmp_path / "m.onnx"
    before = weights_of(target)
    path.symlink_to(target)
    onnxlathe.save(edited(path), path)
    assert weights_of(target) == before != weights_of(path)


@pytest.mark.parametrize("location", ["model.onnx.data", "model.onnx_data"])
@pytest.mark.parametrize("name", ["model.onnx", "optimized.onnx", "../../../elsewhere.onnx"])
def test_hugging_face_cache(tmp_path, location, name):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    path = write_external(OLD, snapshot / "model.onnx", location)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    shared, feeds = contents(blobs), make_feeds(OLD, 0)
    for _ in range(2):
        onnxlathe.save(onnxlathe.optimize(onnxlathe.load(path)), snapshot / name)
        assert contents(blobs) == shared
        assert_same(run(OLD, feeds), run(onnx.load(snapshot / name), feeds))
        assert_same(run(OLD, feeds), run(snapshot / name, feeds))
