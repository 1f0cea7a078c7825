"""Files are compared by what they are, and not by how their paths are spelled."""

import os
import sys

import pytest
from sample_files import weighted, write_external

import onnxlathe
from onnxlathe.backend.identity import same_entry, same_file


@pytest.mark.parametrize(
    ("first", "second", "file", "entry"),
    [
        ("a", "a", True, True),
        ("a", "here/a", True, True),
        ("a", "symbolic", True, False),
        ("a", "hard", True, False),
        ("a", "b", False, False),
        ("a", "new", False, False),
        ("new", "here/new", True, True),
        ("new", "dangling", True, False),
        ("new/a", "new/a", True, True),
        ("new/a", "new/b", False, False),
    ],
)
def test_links_and_missing_files(tmp_path, monkeypatch, first, second, file, entry):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").touch()
    (tmp_path / "b").touch()
    os.link("a", "hard")
    for target, name in [("a", "symbolic"), (".", "here"), ("new", "dangling")]:
        os.symlink(target, name)
    assert (same_file(first, second), same_entry(first, second)) == (file, entry)


@pytest.mark.parametrize(("platform", "same"), [("linux", False), ("darwin", True), ("win32", True)])
def test_new_files_that_differ_in_case(tmp_path, monkeypatch, platform, same):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert same_file(tmp_path / "out", tmp_path / "OUT") == same


def test_the_source_data_under_another_case(tmp_path):
    """A hard link stands in for a file system that ignores case."""
    path = write_external(weighted(), tmp_path / "m.onnx", "weights")
    os.link(tmp_path / "weights", tmp_path / "WEIGHTS")
    with pytest.raises(onnxlathe.SaveError, match="source's data file"):
        onnxlathe.save(onnxlathe.load(path), tmp_path / "WEIGHTS")


def test_a_closed_file_is_not_open_and_can_still_be_read(tmp_path):
    path = write_external(weighted(), tmp_path / "m.onnx")
    module = onnxlathe.load(path)
    for file in module.files:
        file.close()
    assert onnxlathe.emit(module) == weighted()
    assert f"{path}.data" not in {os.path.realpath(f"/dev/fd/{each}") for each in os.listdir("/dev/fd")}
