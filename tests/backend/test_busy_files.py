"""Saving while another save runs, and under Windows' rule that an open file stays where it is."""

import errno
import multiprocessing
import os
import signal
import threading

import onnx
import pytest
from sample_files import contents, weighted, write_external

import onnxlathe
from onnxlathe.backend import lock
from onnxlathe.frontend import loader

pytestmark = [
    pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="open files are listed through /proc"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def windows(monkeypatch):
    """No file that this process has open can be renamed, replaced or deleted."""

    def guarded(action):
        def call(*paths):
            held = {os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")}
            if held & set(map(os.path.realpath, paths)):
                raise PermissionError(errno.EACCES, "Access is denied")
            action(*paths)

        return call

    monkeypatch.setattr(os, "replace", guarded(os.replace))
    monkeypatch.setattr(os, "unlink", guarded(os.unlink))
    monkeypatch.setattr(lock, "_flock", lock._lock_file)
    monkeypatch.setattr(loader, "_READ_WHOLE", 0)


@pytest.mark.parametrize("write", [onnx.save, write_external])
@pytest.mark.parametrize("first", [None, True, False])
def test_a_module_outlives_a_source_that_was_open(tmp_path, windows, write, first):
    path, source = tmp_path / "m.onnx", weighted(width=20_000)
    write(source, path)
    module = onnxlathe.load(path)
    for external in (first, True, False, True):
        onnxlathe.save(module, path, external_data=external)
        assert onnxlathe.emit(module) == source == onnxlathe.emit(onnxlathe.load(path))
    assert sorted(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]


def test_a_destination_that_another_program_has_open(tmp_path, windows):
    path = tmp_path / "m.onnx"
    onnx.save(weighted(), path)
    files, module = contents(tmp_path), onnxlathe.load(path)
    with open(path, "rb"), pytest.raises(onnxlathe.SaveError, match="close any program"):
        onnxlathe.save(module, path, external_data=True)
    assert contents(tmp_path) == files
    assert onnxlathe.emit(module) == weighted()


@pytest.mark.parametrize("rival", ["thread", "process", "thread on Windows"])
@pytest.mark.parametrize("external", [True, False])
def test_a_second_save_waits(tmp_path, monkeypatch, request, rival, external):
    """The second save starts when the first has put its data in place, but not yet its model."""
    if "Windows" in rival:
        request.getfixturevalue("windows")
    path, first, second = tmp_path / "m.onnx", weighted(2), weighted(3, seed=1, width=1000)
    start, replace = FORK.Event(), os.replace

    def save_second():
        start.wait(60)
        onnxlathe.save(onnxlathe.lower(second), path, external_data=external)

    other = (FORK.Process if rival == "process" else threading.Thread)(target=save_second)
    other.start()

    def replace_slowly(old, new):
        replace(old, new)
        if not start.is_set():
            start.set()
            other.join(0.3)

    monkeypatch.setattr(os, "replace", replace_slowly)
    onnxlathe.save(onnxlathe.lower(first), path, external_data=True)
    other.join()
    assert onnxlathe.emit(onnxlathe.load(path)) == second
    assert sorted(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("on_windows", [False, True])
def test_the_lock_of_a_killed_save_does_not_count(tmp_path, request, on_windows):
    if on_windows:
        request.getfixturevalue("windows")

    def die():
        with lock.folder_locked(str(tmp_path / "m.onnx")):
            os.kill(os.getpid(), signal.SIGKILL)

    child = FORK.Process(target=die)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    onnxlathe.save(onnxlathe.lower(weighted()), tmp_path / "m.onnx")
    assert list(contents(tmp_path)) == ["m.onnx"]


def test_a_lock_file_that_stays_held(tmp_path, monkeypatch, windows):
    monkeypatch.setattr(lock, "_PATIENCE", 0)
    path = str(tmp_path / "m.onnx")
    with lock.folder_locked(path), pytest.raises(onnxlathe.SaveError, match="another save"):
        onnxlathe.save(onnxlathe.lower(weighted()), path)
    assert not contents(tmp_path)


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    onnxlathe.save(onnxlathe.lower(weighted()), tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx") == weighted()
