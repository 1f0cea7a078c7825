"""`input_shapes` on a model that has the old size built in."""

import numpy as np
import onnx
import pytest
from harness import assert_same, run
from layer_models import model

import onnxlathe


@pytest.mark.parametrize("batch", ["n", None, 4])
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("r = Reshape(x, @[1,6]); y = Softmax(r)", "Reshape 'r'"),
        ("r = Reshape(x, @[1,-1]); y = Softmax(r)", "Reshape 'r'"),
        ("y = Reshape(x, @[1,2,-1,3])", "Reshape 'y'"),
        ("y = Concat<axis=1>(W[1,1,3], x)", "Concat 'y'"),
        ("y = Squeeze(x, @[0])", "Squeeze 'y'"),
        ("y = Resize(x, , , @[1,2,6])", "Resize 'y'"),
        (
            "t = Transpose<perm=[1,0,2]>(x); y = RNN<hidden_size=2>(t, W[1,2,3], W[1,2,2], , , W[1,1,2])",
            "RNN 'y'",
        ),
    ],
)
def test_the_op_that_holds_the_old_size_is_named(body, named, batch):
    module = onnxlathe.lower(source := model("x[1,2,3]", body))
    with pytest.raises(onnxlathe.OptionError, match=named):
        onnxlathe.optimize(module, input_shapes={"x": [batch, 2, 3]})
    assert onnxlathe.emit(module) == source


@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, @[-1,6])",
        "y = Reshape(x, @[0,-1])",
        "r = Reshape(x, @[1,-1,2,3]); y = Squeeze(r, @[0])",
        "y = Add(x, W[1,2,3])",
        "y = Resize(x, , #[1,1,2])",
    ],
)
def test_a_batch_that_is_free_becomes_dynamic(body):
    source, x = model("x[1,2,3]", body), np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    result = onnxlathe.optimize(source, input_shapes={"x": ["n", 2, 3]})
    assert_same(np.concatenate([run(source, {"x": row[None]})[0] for row in x]), run(result, {"x": x})[0])


def test_a_length_may_become_dynamic_though_it_cannot_grow():
    body = "s = Shape<start=1,end=2>(x); p = Slice(W[8,3], @[0], s); y = Add(x, p)"
    result = onnxlathe.optimize(model("x[1,8,3]", body), input_shapes={"x": [1, "t", 3]})
    assert run(result, {"x": np.ones((1, 5, 3), np.float32)})[0].shape == (1, 5, 3)


def test_an_untyped_output_of_a_branch_gets_no_type_without_elements():
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (float[n] x, bool c) => (float[n] y) { y = If(c) <
            then_branch = t () => (p) { u = my.Op(x) p = Relu(u) },
            else_branch = e () => (q) { q = Neg(x) }> }""")
    (node,) = onnxlathe.optimize(source, input_shapes={"x": [2]}).graph.node
    assert [each.g.output[0].type.HasField("tensor_type") for each in node.attribute] == [False, True]
