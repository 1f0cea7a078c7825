"""Running one node in onnxruntime."""

import functools

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper

IR_VERSION = 10
# onnxruntime's Python interface cannot pass these, so they go in and out as floats.
EXOTIC = {
    name.lower(): helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
    for name in "BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ INT4 UINT4".split()
}


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def is_exotic(dtype):
    return dtype in EXOTIC.values()


def _dtype(type_name):
    name = type_name.rpartition("(")[2].rstrip(")")
    return np.dtype({"float": np.float32, "double": np.float64, **EXOTIC}.get(name, name))


class Runner:
    """`inputs` has the element type of each name that the node reads, and whether it is a sequence."""

    def __init__(self, node, inputs, imports, functions=()):
        self._imports, self._functions, self._inputs = imports, functions, inputs
        nodes, infos, outputs = [], [], list(node.output)
        for name, (dtype, is_sequence) in inputs.items():
            if is_exotic(dtype):
                nodes.append(helper.make_node("Cast", [f"{name}_float"], [name], to=onnx_type(dtype)))
                name, dtype = f"{name}_float", np.float32
            make = helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
            infos.append(make(name, onnx_type(dtype), None))
        nodes.append(node)
        self._session = self._load(nodes, infos, outputs)
        self.dtypes = [_dtype(output.type) for output in self._session.get_outputs()]
        for index, name in enumerate(node.output):
            if is_exotic(self.dtypes[index]):
                outputs[index] = f"{name}_float"
                nodes.append(helper.make_node("Cast", [name], [outputs[index]], to=TensorProto.FLOAT))
        if outputs != node.output:
            self._session = self._load(nodes, infos, outputs)

    def _load(self, nodes, inputs, outputs):
        graph = helper.make_graph(nodes, "node", inputs, [onnx.ValueInfoProto(name=name) for name in outputs])
        model = helper.make_model(
            graph, opset_imports=self._imports, functions=self._functions, ir_version=IR_VERSION
        )
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads, options.enable_cpu_mem_arena = 4, 1, False
        return ort.InferenceSession(model.SerializeToString(), options)

    def run(self, feeds):
        for name, (dtype, _) in self._inputs.items():
            if is_exotic(dtype):
                feeds[f"{name}_float"] = feeds.pop(name).astype(np.float32)
        pairs = zip(self._session.run(None, feeds), self.dtypes, strict=True)
        return [result.astype(dtype) if is_exotic(dtype) else result for result, dtype in pairs]


def runner(node, inputs, imports, functions=()):
    try:
        return Runner(node, inputs, imports, functions)
    except Exception:  # it has no kernel for these types, or the opset lacks the op or an attribute
        return None


@functools.lru_cache(4096)
def plain_runner(opset, kind, types, count, attributes):
    """For an op without subgraphs. Its operands are named i0, i1 and so on."""
    names = [f"i{index}" if type_ else "" for index, type_ in enumerate(types)]
    node = helper.make_node(kind, names, [f"o{index}" for index in range(count)], **dict(attributes))
    inputs = {name: type_ for name, type_ in zip(names, types, strict=True) if type_}
    return runner(node, inputs, [helper.make_opsetid("", opset)])
