"""The time of each stage: on generated graphs and onnx's light models, or on those of `--model`."""

import tempfile
from pathlib import Path

import onnx
import pytest

import onnxlathe
from onnxlathe.ir import analysis, verify
from onnxlathe.passes.pipeline import SETTLE

from .graphs import FAMILIES, generate

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
BUILT_IN = [*FAMILIES, "densenet121", "inception_v2", "resnet50", "shufflenet"]
SIZE, ROUNDS = 1000, 3


@pytest.fixture(scope="module")
def path(source, tmp_path_factory):
    """The file for a source, which is the user's path or a name in BUILT_IN."""
    if isinstance(source, Path):
        return source
    if source not in FAMILIES:
        return LIGHT / f"light_{source}.onnx"
    onnx.save(generate(source, SIZE), made := tmp_path_factory.mktemp(source) / "model.onnx")
    return made


@pytest.fixture(scope="module")
def model(path):
    module = onnxlathe.load(path)
    if module.source_size >= onnx.checker.MAXIMUM_PROTOBUF:
        pytest.skip("the model is too large for a ModelProto")
    return onnxlathe.emit(module)


@pytest.fixture
def out():
    """A path to write. pytest would keep `tmp_path`, and with it a copy of the weights for each test."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder, "model.onnx")


def on_fresh_modules(benchmark, job, path):
    """Time a job that changes its module, without the loading of that."""
    return benchmark.pedantic(job, setup=lambda: ((onnxlathe.load(path),), {}), rounds=ROUNDS)


@pytest.mark.benchmark(group="lower")
def test_lower(benchmark, model):
    assert len(benchmark(onnxlathe.lower, model).graph.ops) == len(model.graph.node)


@pytest.mark.benchmark(group="emit")
def test_emit(benchmark, model):
    assert benchmark(onnxlathe.emit, onnxlathe.lower(model)) == model


@pytest.mark.benchmark(group="load")
def test_load(benchmark, path):
    verify(benchmark(onnxlathe.load, path))


@pytest.mark.benchmark(group="save")
def test_save(benchmark, path, out):
    def remove():
        """Replacing a file waits for the disk, which is not the cost to measure."""
        for file in out.parent.iterdir():
            file.unlink()

    module = onnxlathe.load(path)
    benchmark.pedantic(onnxlathe.save, (module, out), setup=remove, rounds=ROUNDS)
    assert analysis.operator_counts(onnxlathe.load(out)) == analysis.operator_counts(module)


@pytest.mark.parametrize("name", ["captures", "liveness", "operator_counts"])
def test_analysis(benchmark, path, name):
    benchmark.group = name
    assert benchmark(getattr(analysis, name), onnxlathe.infer(onnxlathe.load(path)))


@pytest.mark.benchmark(group="infer")
def test_infer(benchmark, path):
    assert on_fresh_modules(benchmark, onnxlathe.infer, path).graph.outputs[0].type


def test_pass(benchmark, path, pass_name, earlier_passes, plugins, out):
    """One pass on what those before it leave, with the inference that any run does."""
    benchmark.group = f"pass {pass_name}"
    onnxlathe.save(onnxlathe.optimize(path, passes=earlier_passes, skip=SETTLE, **plugins), out)

    def job(module):
        return onnxlathe.optimize(module, passes=pass_name, skip=SETTLE, **plugins)

    verify(on_fresh_modules(benchmark, job, out))


@pytest.mark.benchmark(group="pipeline")
def test_pipeline(benchmark, path, plugins):
    """From the file to the optimized module."""
    verify(benchmark.pedantic(onnxlathe.optimize, (path,), plugins, rounds=ROUNDS))
