"""A user's program, which `.ci/run` gives to mypy and pyright and then runs on a model's path."""

# pyright: reportUnnecessaryTypeIgnoreComment=error

import sys
from pathlib import Path
from typing import assert_type

from onnx import ModelProto

import onnxlathe
from onnxlathe.ir import Builder, Module, Op, Value


@onnxlathe.rule("Neg")
def same_again(op: Op, build: Builder) -> Value | None:
    return None


@onnxlathe.module_pass(exact=True)
def drop_node_names(module: Module) -> None:
    for op in module.walk():
        op.name = None


def uses(path: str) -> None:
    module = assert_type(onnxlathe.optimize(path, rules=[same_again, drop_node_names]), onnxlathe.ir.Module)
    assert_type(onnxlathe.optimize(Path(path), input_shapes={"image": ["n", 2, 4, 4]}), Module)
    assert_type(onnxlathe.optimize(module, skip="fold", observers=onnxlathe.debug.Stats()), Module)
    model = assert_type(onnxlathe.optimize(onnxlathe.emit(module), value_info="all"), ModelProto)
    assert_type(onnxlathe.ir.analysis.liveness(module), onnxlathe.ir.analysis.Liveness)
    assert_type(onnxlathe.testing.check(model, stays="same_again", rules=same_again), ModelProto)
    for value in module.graph.initializers:
        if value.tensor is not None:
            value.tensor = value.tensor.array() * 1


def mistakes(module: Module) -> None:
    onnxlathe.optimise(module)  # type: ignore[attr-defined]
    onnxlathe.ir.analysis.lifeness(module)  # type: ignore[attr-defined]
    onnxlathe.optimize(module, exakt=True)  # type: ignore[call-overload]
    onnxlathe.optimize(module, target_opset="23")  # type: ignore[call-overload]
    onnxlathe.optimize(module, value_info="some")  # type: ignore[call-overload]
    onnxlathe.testing.check("", fire="same_again")  # type: ignore[call-arg]


if __name__ == "__main__":
    uses(sys.argv[1])
