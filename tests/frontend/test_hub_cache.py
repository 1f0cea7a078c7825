"""A Hugging Face cache whose repositories link their blobs into one shared store."""

import os

import pytest
from sample_files import contents, weighted, weights_of, write_external

import onnxlathe

MODEL, DATA = "model.onnx", "model.onnx_data"


def move_and_link(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    file.rename(target)
    file.symlink_to(os.path.relpath(target, file.parent))


def cached(cache, shared=(MODEL, DATA)):
    """The layout of huggingface_hub 2.8. Files that are not `shared` stay among the repository's blobs."""
    repository = cache / "models--owner--name"
    snapshot = repository / "snapshots" / "abc" / "onnx"
    snapshot.mkdir(parents=True)
    write_external(weighted(), snapshot / MODEL, DATA)
    for name, prefix in ((MODEL, "aa"), (DATA, "bb")):
        blob = repository / "blobs" / (prefix * 32)
        move_and_link(snapshot / name, blob)
        if name in shared:
            move_and_link(blob, cache / "blobs" / prefix / blob.name)
    (cache / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
    return snapshot / MODEL


@pytest.mark.parametrize("shared", [(MODEL, DATA), (MODEL,), (DATA,)])
def test_shared_blobs_are_read_and_left_alone(tmp_path, shared):
    path = cached(tmp_path, shared)
    stored = {folder: contents(folder) for folder in tmp_path.glob("blobs/??")}
    module = onnxlathe.load(path)
    assert onnxlathe.emit(module) == weighted()
    onnxlathe.save(module, path)
    assert weights_of(path) == [tensor.raw_data for tensor in weighted().graph.initializer]
    assert stored == {folder: contents(folder) for folder in stored}


def unmarked_store(cache, path):
    (cache / "blobs" / ".huggingface-shared-blobs").unlink()


def store_entry_that_links_out(cache, path):
    move_and_link(path.with_name(DATA).resolve(), cache.parent / "secret")


def store_of_another_cache(cache, path):
    blob = cache / "models--owner--name" / "blobs" / ("bb" * 32)
    blob.unlink()
    blob.symlink_to(cached(cache.parent / "other").with_name(DATA).resolve())


def blob_of_another_repository(cache, path):
    blob, data = cache / "models--other" / "blobs" / "b", path.with_name(DATA)
    blob.parent.mkdir(parents=True)
    blob.symlink_to(data.resolve())
    data.unlink()
    data.symlink_to(blob)


def model_that_is_no_blob(cache, path):
    path.resolve().replace(path)


@pytest.mark.parametrize(
    "change",
    [
        unmarked_store,
        store_entry_that_links_out,
        store_of_another_cache,
        blob_of_another_repository,
        model_that_is_no_blob,
    ],
)
def test_other_ways_out_of_the_folder_are_refused(tmp_path, change):
    path = cached(tmp_path / "hub")
    change(tmp_path / "hub", path)
    with pytest.raises(onnxlathe.ModelError, match="outside the model's folder"):
        onnxlathe.load(path)
