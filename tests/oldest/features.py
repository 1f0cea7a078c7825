"""What a user meets on the oldest dependencies, beyond a default run. `.ci/oldest` runs this there."""

import importlib
import pkgutil
import unittest

import numpy as np
from onnx import TensorProto, numpy_helper

import onnxlathe
from onnxlathe import testing
from onnxlathe.debug.runtime.runner import RunError, Runner
from onnxlathe.ir.wire import codec, fields


class OldestStack(unittest.TestCase):
    def test_every_module_imports(self):
        names = [each.name for each in pkgutil.walk_packages(onnxlathe.__path__, "onnxlathe.")]
        self.assertIn("onnxlathe.passes.infer.bridge", names)
        for name in names:
            if not name.endswith("__main__"):
                importlib.import_module(name)

    def test_the_reference_evaluator_is_not_used(self):
        testing.check("g () => (float y) <float[2,2] k = {1, 2, 3, 4}> { y = Det(k) }", "Det")

    def test_a_scalar_keeps_its_type(self):
        constants = f"uint64 k = {{{2**63 + 1}}}, uint64 low = {{1}}"
        model = testing.parse(f"g () => (uint64 y) <{constants}> {{ y = Clip(k, low) }}")
        (folded,) = onnxlathe.optimize(model).graph.initializer
        self.assertEqual(numpy_helper.to_array(folded).item(), 2**63 + 1)

    def test_a_sharded_node_stays(self):
        model = testing.parse("g (float[2] x) => (float[2] y) { a = Neg(x) y = Neg(a) }", ir_version=11)
        sharding = codec.bytes_field(fields.Node.DEVICE_CONFIGURATIONS, codec.bytes_field(1, b"two"))
        model.graph.node[0].MergeFromString(sharding)
        nodes = onnxlathe.optimize(model).graph.node
        self.assertEqual(nodes[0].output, ["a"])
        self.assertIn(sharding, nodes[0].SerializeToString())

    def test_tensors_that_numpy_cannot_hold_are_carried(self):
        for data_type, dims, data, message in [
            (23, [2], b"\x21", "ml_dtypes has no type for f4e2m1; upgrade it"),
            (TensorProto.INT8, [1] * 33, b"\x07", "more than the 32 axes .*; upgrade NumPy"),
        ]:
            model = testing.parse("g () => (y) { y = Transpose(k) }", opset=23, ir_version=11)
            model.graph.initializer.add(name="k", data_type=data_type, dims=dims, raw_data=data)
            (stored,) = onnxlathe.optimize(model).graph.initializer
            self.assertEqual(stored.raw_data, data)
            (tensor,) = onnxlathe.lower(model).graph.initializers.values()
            with self.assertRaisesRegex(onnxlathe.ModelError, message):
                tensor.array()

    def test_a_function_body_is_used(self):
        text = "g (float[4,5] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = CenterCropPad(x, s) }"
        result = testing.check(text, avoid_ops="CenterCropPad")
        self.assertNotIn("CenterCropPad", testing.op_types(result))

    def test_the_body_of_an_earlier_definition_is_not_used(self):
        text = "g (int64 n) => (float[?] y) { y = HammingWindow(n) }"
        with self.assertRaisesRegex(onnxlathe.OptionError, "needs onnx 1.24"):
            onnxlathe.optimize(testing.parse(text, opset=29), avoid_ops="HammingWindow")

    def test_a_body_that_was_corrected_later_is_not_used(self):
        text = "g (float[2] x) => (uint8[2] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
        with self.assertRaisesRegex(onnxlathe.OptionError, "needs onnx 1.24"):
            onnxlathe.optimize(testing.parse(text), avoid_ops="DynamicQuantizeLinear")

    def test_a_function_of_another_opset_is_inlined_only_if_its_ops_mean_the_same(self):
        text = """g (float[2,3] x) => (float[2,3] y) {{ y = local.f(x) }}
            <domain: "local", opset_import: ["": 21]> f (a) => (b) {{ b = {}(a) }}"""
        for op_type, functions in [("Neg", 0), ("MeanVarianceNormalization", 1)]:
            model = testing.parse(text.format(op_type), opset=29, local=1)
            self.assertEqual(len(onnxlathe.optimize(model).functions), functions)

    def test_a_check_that_onnxruntime_is_too_old_for_says_so(self):
        model = testing.parse("g (float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }")
        with Runner(model) as runner, self.assertRaisesRegex(RunError, "upgrade it"):
            runner.run({"x": np.ones(2, np.float32)})

    def test_merged_weights_are_float32(self):
        constants = "float[2,2] w = {0.1, 0.2, 0.3, 0.4}, float s = {0.7}"
        text = f"g (float[3,2] x) => (float[3,2] y) <{constants}> {{ a = MatMul(x, w) y = Mul(a, s) }}"
        (weight,) = testing.check(text, "MatMul").graph.initializer
        wanted = np.array([[0.1, 0.2], [0.3, 0.4]], np.float32) * np.array([0.7], np.float32)
        self.assertEqual(numpy_helper.to_array(weight).tobytes(), wanted.tobytes())


if __name__ == "__main__":
    unittest.main()
