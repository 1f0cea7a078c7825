"""The time from file to file of a model whose weights are attributes: a large tree ensemble."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnxlathe

NODES, TREE, FEATURES = 500_000, 125, 32


def ensemble(op_type):
    """Complete binary trees, with the attributes that skl2onnx writes."""
    random = np.random.default_rng(0)
    tree, node = np.divmod(np.arange(NODES), TREE)
    leaf = 2 * node + 2 >= TREE
    prefix = "class" if op_type == "TreeEnsembleClassifier" else "target"
    arrays = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": random.integers(FEATURES, size=NODES),
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_values": random.random(NODES),
        "nodes_hitrates": np.ones(NODES),
        "nodes_truenodeids": np.where(leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * node + 2),
        "nodes_missing_value_tracks_true": np.zeros(NODES, int),
        f"{prefix}_treeids": tree[leaf],
        f"{prefix}_nodeids": node[leaf],
        f"{prefix}_ids": node[leaf] % 2,
        f"{prefix}_weights": random.random(leaf.sum()),
    }
    attributes = {name: array.tolist() for name, array in arrays.items()}
    outputs = [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", 2])]
    if prefix == "class":
        attributes["classlabels_int64s"] = [0, 1]
        outputs.insert(0, helper.make_tensor_value_info("label", TensorProto.INT64, ["n"]))
    else:
        attributes["n_targets"] = 2
    op = helper.make_node(op_type, ["x"], [each.name for each in outputs], domain="ai.onnx.ml", **attributes)
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", FEATURES])]
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(helper.make_graph([op], "forest", inputs, outputs), opset_imports=imports)


@pytest.mark.benchmark(group="tree ensemble")
@pytest.mark.parametrize("op_type", ["TreeEnsembleRegressor", "TreeEnsembleClassifier"])
def test_tree_ensemble(benchmark, op_type, tmp_path):
    model, source, out = ensemble(op_type), tmp_path / "model.onnx", tmp_path / "out.onnx"
    onnx.save(model, source)

    def job():
        onnxlathe.save(onnxlathe.optimize(onnxlathe.load(source)), out)

    benchmark.pedantic(job, setup=lambda: out.unlink(True), rounds=3)
    assert onnx.load(out).graph.node == model.graph.node
