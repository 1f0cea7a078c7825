"""The time of each stage, on generated graphs and on the light models that ship with onnx."""

from pathlib import Path

import onnx
import pytest

import onnxlathe
from onnxlathe.ir import analysis, verify
from onnxlathe.passes.pipeline import PASSES, SETTLE

from .graphs import FAMILIES, generate

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_MODELS = ["densenet121", "inception_v2", "resnet50", "shufflenet"]
PASS_NAMES = [each.name for each in PASSES]
SIZE, ROUNDS = 1000, 3


@pytest.fixture(scope="module", params=[*FAMILIES, *LIGHT_MODELS])
def model(request):
    name = request.param
    return generate(name, SIZE) if name in FAMILIES else onnx.load(LIGHT / f"light_{name}.onnx")


def on_fresh_modules(benchmark, job, make):
    """Time a job that changes its module, without the making of that."""
    return benchmark.pedantic(job, setup=lambda: ((make(),), {}), rounds=ROUNDS)


@pytest.mark.benchmark(group="lower")
def test_lower(benchmark, model):
    assert len(benchmark(onnxlathe.lower, model).graph.ops) == len(model.graph.node)


@pytest.mark.benchmark(group="emit")
def test_emit(benchmark, model):
    assert benchmark(onnxlathe.emit, onnxlathe.lower(model)) == model


@pytest.mark.benchmark(group="load")
def test_load(benchmark, model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    assert len(benchmark(onnxlathe.load, tmp_path / "model.onnx").graph.ops) == len(model.graph.node)


@pytest.mark.benchmark(group="save")
def test_save(benchmark, model, tmp_path):
    module, path = onnxlathe.lower(model), tmp_path / "model.onnx"
    # Replacing a file waits for the disk, which is not the cost to measure.
    benchmark.pedantic(onnxlathe.save, (module, path), setup=lambda: path.unlink(True), rounds=ROUNDS)
    assert onnx.load(path) == model


@pytest.mark.parametrize("name", ["captures", "liveness", "operator_counts"])
def test_analysis(benchmark, model, name):
    benchmark.group = name
    assert benchmark(getattr(analysis, name), onnxlathe.infer(onnxlathe.lower(model)))


@pytest.mark.benchmark(group="infer")
def test_infer(benchmark, model):
    module = on_fresh_modules(benchmark, onnxlathe.infer, lambda: onnxlathe.lower(model))
    assert module.graph.outputs[0].shape


@pytest.mark.parametrize("name", PASS_NAMES)
def test_pass(benchmark, model, name):
    """One pass on what those before it leave, with the inference that any run does."""
    benchmark.group = f"pass {name}"
    before = onnxlathe.optimize(model, passes=PASS_NAMES[: PASS_NAMES.index(name)], skip=SETTLE)

    def job(module):
        return onnxlathe.optimize(module, passes=name, skip=SETTLE)

    verify(on_fresh_modules(benchmark, job, lambda: onnxlathe.lower(before)))


@pytest.mark.benchmark(group="pipeline")
def test_pipeline(benchmark, model):
    onnx.checker.check_model(benchmark.pedantic(onnxlathe.optimize, (model,), rounds=ROUNDS))
