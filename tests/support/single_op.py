"""Models of one op with constant operands, and their comparison with onnxruntime."""

import runpy
from pathlib import Path

import numpy as np
import onnx
from harness import assert_same, op_types, run
from onnx import helper, numpy_helper

import onnxlathe

# The kernels that test_reference.py compares on onnx's node tests.
LAYERS = """Attention AveragePool BatchNormalization Conv ConvInteger ConvTranspose DequantizeLinear
DynamicQuantizeLinear Einsum GRU GlobalAveragePool GlobalMaxPool GroupNormalization InstanceNormalization LRN
LSTM LayerNormalization LpNormalization LpPool MatMulInteger MaxPool MeanVarianceNormalization QuantizeLinear
RMSNormalization RNN Resize STFT Upsample""".split()


def one_op(kind, *operands, opset=21, outputs=1, **attributes):
    """An operand is an array, a list of int64, or None to omit it."""
    domain, _, op_type = kind.rpartition("::")
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    arrays = [np.array(x, np.int64) if isinstance(x, list) else np.asarray(x) for x in operands]
    weights = [numpy_helper.from_array(x, name) for x, name in zip(arrays, names, strict=True) if name]
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, "node", domain=domain or None)
    for name, value in attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        node.attribute.extend([] if value is None else [helper.make_attribute(name, value)])
    graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=name) for name in results], weights)
    imports = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def folded(model, **options):
    """The outputs as arrays, or None if an op is left."""
    result = onnxlathe.optimize(model, **{"passes": ["fold"], "size_threshold": 1 << 22, **options})
    if set(op_types(result)) - {"Identity"}:
        return None
    known = {tensor.name: numpy_helper.to_array(tensor) for tensor in result.graph.initializer}
    for node in result.graph.node:
        known[node.output[0]] = (
            known[node.input[0]] if node.input else numpy_helper.to_array(node.attribute[0].t)
        )
    return [known[output.name] for output in result.graph.output]


def agrees(model):
    """Require that what folds equals onnxruntime's result, in exact mode bit for bit. Did it fold?"""
    got = folded(model)
    if got is None:
        return False
    want = run(model, {})
    assert_same(want, got)
    if (exactly := folded(model, exact=True)) is not None:
        assert_same(want, exactly, exact=True)
    return True


def sample(*shape, dtype=np.float32, seed=0, low=-4, high=4):
    numbers = np.random.default_rng([seed, *shape]).uniform(low, high, shape)
    return np.asarray(numbers > 0 if dtype is bool else numbers).astype(dtype)


def own_cases(name):
    """The cases that the test files of single operators list under this name, for the shared checks."""
    files = sorted(Path(__file__).parents[1].glob("ir/ops/single/test_*.py"))
    return [case for file in files for case in runpy.run_path(str(file)).get(name, ())]
