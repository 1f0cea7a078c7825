"""Write the list `lacks` of each shipped target: `python tests/consumers/operator_table.py [TARGET ...]`.

An operator is listed if the runtime refuses every node test of onnx that is tried for it. Runtimes differ
in which operands must be constant and which types may be inputs, so each test is tried in several forms.
"""

import collections
import contextlib
import importlib
import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from runtimes import verdict

import onnxlathe
from onnxlathe.passes.convert.decompose.forms import NAMED_FORMS
from onnxlathe.passes.convert.targets import target

MODULES = {"openvino": "openvino", "opencv": "cv2", "tract": "tract", "mnn": "MNN"}
CASES_PER_OPERATOR, OLDER_OPSET, SECONDS = 4, 17, 5


def cases_by_operator():
    """Tests of one standard op, with those on the commonest types first."""
    found = collections.defaultdict(list)
    for case in load_model_tests(kind="node"):
        (node, *others), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        if not others and not node.domain and "expanded" not in case.name:
            found[node.op_type].append((case.model, inputs, outputs))
    for cases in found.values():
        cases.sort(key=lambda case: sum(not is_plain(data) for data in [*case[1], *case[2]]))
    return found


def is_plain(data):
    return isinstance(data, np.ndarray | np.generic) and data.size and data.dtype in ("f4", "i8", "i4", "?")


def is_number(data):
    return isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf"


def with_float_ports(model, inputs, outputs, fed):
    """The first `fed` inputs stay, the others become constants, and Casts make the ports float32."""
    graph, nodes, feeds = onnx.GraphProto(name="g"), list(model.graph.node), {}
    for at, (info, data) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if at >= fed:
            graph.initializer.append(numpy_helper.from_array(np.asarray(data), info.name))
            continue
        name = f"fed{at}"
        feeds[name] = np.asarray(data, np.float32)
        graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, data.shape))
        nodes.insert(0, helper.make_node("Cast", [name], [info.name], to=info.type.tensor_type.elem_type))
    feeds["zero"] = np.zeros(1, np.float32)
    graph.input.append(helper.make_tensor_value_info("zero", TensorProto.FLOAT, [1]))
    nodes.append(helper.make_node("Cast", [model.graph.output[0].name], ["float"], to=TensorProto.FLOAT))
    nodes.append(helper.make_node("Add", ["float", "zero"], ["result"]))
    graph.node.extend(nodes)
    graph.output.append(helper.make_tensor_value_info("result", TensorProto.FLOAT, outputs[0].shape or [1]))
    made = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return made, feeds, [np.asarray(outputs[0], np.float32)]


def older(model):
    """The same op at an opset that every runtime knows, if there is one."""
    with contextlib.suppress(onnxlathe.OptionError):
        opset = min(OLDER_OPSET, model.opset_import[0].version)
        return onnxlathe.optimize(model, passes=[], skip="lower", target_opset=opset)
    return None


def forms(model, inputs, outputs):
    for each in {each.opset_import[0].version: each for each in (older(model) or model, model)}.values():
        yield each, {info.name: data for info, data in zip(each.graph.input, inputs, strict=True)}, outputs
        if all(map(is_number, [*inputs, outputs[0]])):
            yield from (with_float_ports(each, inputs, outputs, fed) for fed in {1, len(inputs), 0})


def runs(module, case):
    for form in forms(*case):
        try:
            if verdict(module, *form, SECONDS) != "refuses":
                return True
        except (TypeError, ValueError):  # it ran, and its outputs are not numbers
            return True
    return False


def main(names):
    # A sequence cannot be passed in or out, so the tests say nothing about an operator that needs one.
    testable = {
        kind: sorted(usable, key=lambda case: older(case[0]) is None)[:CASES_PER_OPERATOR]
        for kind, cases in cases_by_operator().items()
        if (usable := [case for case in cases if all(hasattr(x, "shape") for x in [*case[1], *case[2]])])
    }
    for name in names or MODULES:
        importlib.import_module(module := MODULES[name])
        path = Path(target.__file__).with_name(f"{name}.json")
        data = json.loads(path.read_text())
        # A runtime that needs another form of an operator has that operator.
        formed = {NAMED_FORMS[each].kind for each in data["avoid"] if each in NAMED_FORMS}
        data["lacks"] = [
            kind
            for kind in sorted(testable.keys() - formed)
            if not any(runs(module, c) for c in testable[kind])
        ]
        path.write_text(json.dumps(data, indent=2) + "\n")
        print(name, *data["lacks"], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
