"""onnxruntime runs a Scan only if its loader knows the rank of each output of the body."""

import numpy as np
import pytest
from harness import check, parse
from onnx import helper

FEEDS = {"z": np.ones(4, np.float32), "sizes": np.array([4]), "x": np.ones((3, 4), np.float32)}


def scanning(body):
    return parse(
        f"""g (float[4] z, int64[n] sizes, float[3,4] x) => (float[3,4] y) {{
            q = Reshape(z, sizes)
            e, y = Scan(q, x) <num_scan_inputs=1, body = b (float[4] s, float[4] r) => (t, u) {{
                t = Identity(s) {body} }}> }}""",
        17,
    )


@pytest.mark.parametrize("value_info", ["static", "none"])
def test_a_rank_that_only_a_parameter_declares(value_info):
    check(scanning("u = Neg(s)"), fires="constant_state", feeds=FEEDS, value_info=value_info)


def test_a_rank_that_only_an_inner_value_declares():
    source = scanning("v = Reshape(r, sizes) u = Neg(v)")
    source.graph.node[1].attribute[1].g.value_info.append(helper.make_tensor_value_info("v", 1, [4]))
    check(source, feeds=FEEDS)


def test_a_scan_in_a_function_that_is_kept():
    source = parse("""<ir_version: 9, opset_import: ["" : 17, "own" : 1]>
        g (float[4] z, int64[n] sizes, float[3,4] x) => (float[3,4] y) { y = own.f(z, sizes, x) }
        <domain: "own", opset_import: ["" : 17]>
        f (z, sizes, x) => (y) { q = Reshape(z, sizes)
            e, y = Scan(q, x) <num_scan_inputs=1, body = b (float[4] s, float[4] r) => (t, u) {
                t = Identity(s) u = Neg(s) }> }""")
    check(source, feeds=FEEDS, keep_functions=True)
