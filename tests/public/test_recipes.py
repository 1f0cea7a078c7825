"""Each recipe of the manual gives what it promises."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxlathe

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"^## (.*?)\n.*?^```python\n(.*?)^```", PAGE, re.M | re.S))
PIXELS = np.random.default_rng(0).integers(0, 256, [1, 2, 4, 4], np.uint8)
IMAGE = PIXELS / np.float32(255)


@pytest.fixture(autouse=True)
def in_the_project(monkeypatch):
    monkeypatch.chdir(ROOT)


def follow(title):
    assert len(RECIPES[title].splitlines()) <= 15
    names = {}
    exec(RECIPES[title], names)
    return names


def source():
    return onnxlathe.emit(onnxlathe.load("examples/model.onnxtxt"))


def run(model, data=IMAGE):
    model = model if isinstance(model, onnx.ModelProto) else onnxlathe.emit(model)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {model.graph.input[0].name: data}
    )


def test_prepend_preprocessing():
    np.testing.assert_allclose(run(follow("Prepend preprocessing")["module"], PIXELS), run(source()), 1e-5)


def test_append_topk():
    _, scores, classes = run(follow("Append TopK")["module"])
    (expected,) = run(source())
    np.testing.assert_array_equal(scores, expected.max(-1, keepdims=True))
    np.testing.assert_array_equal(classes, expected.argmax(-1, keepdims=True))


def test_replace_a_block():
    module = follow("Replace a block by a custom op")["module"]
    assert module.graph.ops[-1].op_type == "Head"
    np.testing.assert_allclose(run(module), run(source()), 1e-5)


def test_swap_a_weight():
    names, model = follow("Swap a weight"), source()
    (weight,) = [each for each in model.graph.initializer if each.name == names["weight"].name]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 2, weight.name))
    np.testing.assert_allclose(run(names["module"]), run(model), 1e-5)


def test_join_two_models():
    powers = np.exp(run(source())[0])
    (shares,) = run(follow("Join two models")["module"])
    np.testing.assert_allclose(shares, powers / powers.sum(-1, keepdims=True), 1e-5)


def test_plan_memory():
    names = follow("Plan memory from live ranges")
    module, plan, step = names["module"], names["plan"], names["step"]
    for value in plan:
        onnxlathe.ir.Builder(module).output(value, f"planned_{len(module.graph.outputs)}")
    sizes = dict(zip(plan, [array.nbytes for array in run(module)[1:]], strict=True))
    for early, late in itertools.combinations(plan, 2):
        if any(step.get(user, -1) >= step[late.producer] for user in early.users):
            assert plan[early] + sizes[early] <= plan[late] or plan[late] + sizes[late] <= plan[early]
