"""The traits of operators against onnx's schemas and onnxruntime."""

import numpy as np
import onnx
import pytest
from harness import parse, run
from single_op import one_op, sample

import onnxlathe
from onnxlathe.ir.analysis.effects import is_deterministic
from onnxlathe.ir.graph.op import Op
from onnxlathe.ir.ops import kinds
from onnxlathe.ir.ops.base.operator import OPERATORS, operator_of

SCHEMAS = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain in ("", "ai.onnx.ml")]


AXIS_DEFAULTS = [
    pytest.param(schema, default.i, id=f"{schema.name}-{schema.since_version}")
    for schema in SCHEMAS
    if "axis" in schema.attributes and (default := schema.attributes["axis"].default_value).name
]


@pytest.mark.parametrize(("schema", "default"), AXIS_DEFAULTS)
def test_the_default_axis_is_that_of_the_schema(schema, default):
    assert operator_of(Op(schema.name, version=schema.since_version)).axis == default


def test_each_operator_with_traits_exists():
    listed = {kind for kind, definition in OPERATORS.items() if definition.traits and "::" not in kind}
    assert listed - {"SimplifiedLayerNormalization"} <= {schema.name for schema in SCHEMAS}


def test_the_random_operators_are_those_with_a_seed():
    """An operator that a new opset brings counts as pure, so this is what catches a random one."""
    assert {schema.name for schema in SCHEMAS if "seed" in schema.attributes} == kinds.RANDOM


@pytest.mark.parametrize(
    ("node", "pure"),
    [
        ("Hardmax(x)", True),
        ("Dropout(x)", True),
        ("ai.onnx.ml.Binarizer(x)", True),
        ("Dropout(x, , flag)", False),
        ("Bernoulli(x)", False),
        ("Unheard(x)", False),
        ("ai.onnx.ml.Unheard(x)", False),
        ("custom.Relu(x)", False),
    ],
)
def test_purity(node, pure):
    text = f"g (float[2] x, bool flag) => (float[2] y) {{ y = {node} }}"
    (op,) = onnxlathe.lower(parse(text, **{"ai.onnx.ml": 1, "custom": 1})).graph.ops
    assert is_deterministic(op) == pure


@pytest.mark.parametrize("kind", sorted(kinds.COMMUTATIVE))
def test_commutative(kind):
    dtype = bool if kind in ("And", "Or", "Xor") else np.int32
    a, b = sample(5, 1, dtype=dtype), sample(7, dtype=dtype)
    np.testing.assert_array_equal(run(one_op(kind, a, b), {}), run(one_op(kind, b, a), {}))
