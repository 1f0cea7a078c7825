"""Loading, saving, the options of `optimize`, and its errors."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from samples import (
    WRONG,
    X,
    basic,
    calling,
    cli,
    cli_json,
    defaulted,
    dims,
    file,
    gelu,
    growing,
    has_keys,
    heavy,
    is_external,
    kinds,
    names,
    nested,
    raises,
    run,
    same,
)

import onnxlathe
from onnxlathe import emit, infer, load, lower, optimize, save
from onnxlathe.ir import DType, Module, verify
from onnxlathe.testing import parse

pytestmark = pytest.mark.usefixtures("empty_folder")


def test_a_model_survives_each_way_in_and_out():
    assert isinstance(onnxlathe.__version__, str) and onnxlathe.__version__
    for make in (basic, nested, calling, defaulted, heavy):
        proto = make()
        helper.set_model_props(proto, {"key": "value"})
        before = proto.SerializeToString()
        module = lower(proto)
        assert isinstance(module, Module) and emit(module) == proto
        save(module, "m.onnx")
        assert onnx.load("m.onnx") == proto and emit(load(Path("m.onnx"))) == proto
        assert optimize(module) is module
        result = optimize(proto)
        assert (
            isinstance(result, onnx.ModelProto)
            and result is not proto
            and proto.SerializeToString() == before
        )
        assert (
            result.metadata_props == proto.metadata_props and result.opset_import[0] == proto.opset_import[0]
        )
        assert names(result.graph.input) == names(proto.graph.input) and names(result.graph.output) == ["y"]
        assert optimize(proto) == result and optimize(result) == result
    assert "Relu" in str(lower(basic()))


def test_the_form_is_told_by_the_contents():
    for suffix in ("onnxtxt", "json", "textproto", "unknown"):
        save(lower(basic()), f"m.{suffix}")
        os.replace(f"m.{suffix}", "told-by-contents")
        same(load("told-by-contents"), basic(), x=X)


def test_external_data():
    save(lower(heavy()), "e.onnx", external_data=True)
    assert Path("e.onnx.data").exists() and is_external("e.onnx")
    save(load("e.onnx"), "default.onnx")
    save(load("e.onnx"), "inline.onnx", external_data=False)
    assert is_external("default.onnx") and not is_external("inline.onnx")
    same("default.onnx", heavy(), x=X)
    same(load("e.onnx"), heavy(), x=X)
    os.remove("e.onnx.data")
    assert load("e.onnx", external_data=False).value("w").shape == (4, 8192)
    assert lower(onnx.load("e.onnx", load_external_data=False)).value("w").shape == (4, 8192)
    with raises(onnxlathe.ModelError):
        emit(load("e.onnx"))


def test_inference_changes_no_op():
    module = lower(basic())
    before = [op.kind for op in module.walk()]
    assert infer(module) is module and [op.kind for op in module.walk()] == before
    assert module.value("r").shape == module.value("x").shape and module.value("r").dtype == DType.FLOAT


def test_a_default_run():
    same(optimize(basic()), basic(), x=X)
    assert not kinds(optimize(basic())) & {"Sqrt", "Mul", "Exp"}


def test_exact_mode_keeps_the_sign_of_zero():
    signed = parse("g (float[2] x) => (float[2] y) <float z = {0}> { a = Add(x, z)  y = Neg(a) }")
    zeros = np.float32([-0.0, 0.0])
    assert run(optimize(signed, exact=True), x=zeros)[0].tobytes() == run(signed, x=zeros)[0].tobytes()
    assert "Add" not in kinds(optimize(signed))


def test_input_shapes():
    assert dims(optimize(basic(), input_shapes={"x": [2, 4]}).graph.output[0]) == [2, 4]
    assert dims(optimize(basic(), input_shapes={"x": ["batch", 4]}).graph.output[0]) == ["batch", 4]
    for unknown in (None, -1):
        same(optimize(basic(), input_shapes={"x": [unknown, 4]}), basic(), x=X)
    two = parse("g (float[n,4] x, float[n,4] z) => (float[n,4] y) { a = Relu(x)  y = Add(a, z) }")
    assert dims(optimize(two, input_shapes={"x": [2, 4]}).graph.input[1]) == [2, 4]


def test_cuts_and_kept_tensors():
    cut = optimize(basic(), inputs=["r"], outputs=["s"], input_shapes={"r": [2, 4]})
    assert (
        names(cut.graph.input) == ["r"]
        and names(cut.graph.output) == ["s"]
        and dims(cut.graph.output[0]) == [2, 4]
    )
    assert any(
        "a" in node.output and node.op_type == "Mul" for node in optimize(basic(), keep="a").graph.node
    )


def test_defaults_functions_and_the_size_threshold():
    same(optimize(defaulted()), defaulted(), x=X, w=abs(X[0]))
    assert names(optimize(defaulted(), freeze_initializers=True).graph.input) == ["x"]
    assert not optimize(calling()).functions and optimize(calling(), keep_functions=True).functions
    assert "Tile" in kinds(optimize(growing())) and "Tile" not in kinds(
        optimize(growing(), size_threshold=1 << 20)
    )


def test_the_choice_of_rewrites():
    only = kinds(optimize(basic(), passes="multiply_by_one"))
    assert "Mul" not in only and "Sqrt" in only
    assert "Sqrt" in kinds(optimize(basic(), skip=["fold"])) and "Mul" not in kinds(
        optimize(basic(), skip="fold")
    )
    assert optimize(basic(), verify_each=True) == optimize(basic())
    assert kinds(optimize(basic(), rewrite_limit=0)) == kinds(basic())


def test_bad_files_and_options():
    Path("junk.onnx").write_bytes(b"\xff not a model")
    for path in ("missing.onnx", "junk.onnx"):
        with raises(onnxlathe.ModelError):
            load(path)
    for bad in (
        {"nonsense": 1},
        {"skip": "nonsense"},
        {"outputs": "nonsense"},
        {"input_shapes": {"nonsense": [1]}},
    ):
        with raises(onnxlathe.OptionError):
            optimize(basic(), **bad)
    with raises(onnxlathe.SaveError):
        save(lower(basic()), "junk.onnx/out.onnx")


def test_bad_rules():
    @onnxlathe.rule("Relu")
    def crash(op, build):
        raise ValueError("no")

    @onnxlathe.rule("Relu")
    def forever(op, build):
        return build.op("Relu", op.operands[0])

    for rule in (crash, forever):
        with raises(onnxlathe.RuleError):
            optimize(basic(), rules=rule)


def test_a_broken_module():
    module = lower(basic())
    module.value("r").producer.set_operand(0, module.value("s"))
    with raises(onnxlathe.VerifyError):
        verify(module)


def test_the_shipped_targets():
    for name in ("onnxruntime", "openvino", "opencv", "tract", "mnn"):
        same(optimize(basic(), target=name), basic(), x=X)


def test_a_target_of_ones_own():
    forms = """bias after activation, padded AveragePool, AveragePool without strides, padded LpPool,
        integer Clip, slopes off channels, Einsum with ellipsis, transA, broadcast addend, stateless GRU,
        default activations, LogSoftmax without axis, cropping Pad, wrapping Pad, Pad with axes,
        mirrored channels, Resize with axes, Resize without mode, scaled channels, uneven Split,
        dynamic Squeeze"""
    own = {
        "measured_on": "mine",
        "opsets": {"min": 11, "preferred": 12, "max": 13, "reason": "why"},
        "forbid": {"Gelu": "why"},
        "avoid": [form.strip() for form in forms.split(",")],
        "enable": ["siblings"],
        "skip": ["weights"],
    }
    Path("own.json").write_text(json.dumps(own))
    cli(file(gelu()), "out.onnx", "--target", "own.json")
    assert (
        onnx.load("out.onnx") == optimize(gelu(), target=Path("own.json"))
        and onnx.load("out.onnx").opset_import[0].version == 13
    )


def test_value_info():
    assert not optimize(basic(), value_info="none").graph.value_info
    assert "n" in dims(optimize(basic(), value_info="all").graph.value_info[0])
    assert "n" not in dims(optimize(basic(), value_info="static").graph.value_info[0])


PASSES = {
    "inline": "inline_call",
    "dead-code": """unused_op unused_branch_results unused_loop_results unused_initializers unused_functions
        unused_opsets""",
    "fold": """known_elements constant_op fold_constants scatter_nothing sparse_to_dense sparse_constant
        sparse_initializer""",
    "cleanup": """identity inference_dropout add_exact_zero add_zero multiply_by_one logical_identity
        single_operand duplicate_constants common_subexpression""",
    "control-flow": """constant_condition only_viable_branch failing_branch same_in_both_branches
        equal_branches negated_condition constant_state hoist_invariants no_trips single_trip
        edit_known_sequence known_length known_element concat_known_sequence known_optional""",
    "shapes": """same_shape whole_slice whole_gather no_padding single_part empty_parts same_size
        reduce_single_element implied_expand expand_chain constant_expand_target cast_to_same_type
        cast_like_known_type cast_chain reshape_chain constant_reshape_target neutral_transpose
        transpose_chain transpose_of_merged_axes constant_slice_bounds slice_chain slice_of_concat
        slices_to_split squeezed_slice reshaped_gather concat_chain concat_of_split pad_chain""",
    "shape-values": "equal_shape_values cheapest_shape_source refill",
    "operators": """layer_normalization instance_normalization rms_normalization vector_norm
        lp_normalization gelu hard_sigmoid hard_swish swish rotary_embedding partial_rotary_embedding
        attention attention_grouped_heads attention_packed_heads""",
    "algebra": """transpose_across_elementwise elementwise_of_transposes reshape_across_unary
        double_negation idempotent same_operands abs_of_negation negated_term constant_chain integer_chain
        multiply_by_reciprocal clamp_chain where_decided where_negated negated_comparison reduction_keepdims
        log_of_softmax""",
    "weights": """zero_bias affine_after_weights affine_before_weights scale_other_factor residual_gate
        pad_into_window matmul_add_to_gemm transpose_into_gemm flattened_gemm_to_matmul""",
    "siblings": "sibling_layers split_of_split transpose_before_split reshape_before_split",
    "settle": "",
}


def test_the_names_of_passes_and_rules_stay():
    for name, rules in PASSES.items():
        optimize(basic(), skip=[name, *rules.split()])
        optimize(basic(), passes=[name, *rules.split()])
    optimize(basic(), skip=["lower", "float16", "work"])
    Path("wrong.py").write_text(WRONG)
    listed = cli_json("--list-passes", "--plugin", "wrong.py")["passes"]
    for each in listed:
        has_keys(each, "name doc rules")
    assert set(PASSES) <= {each["name"] for each in listed} and "wrong" in json.dumps(listed)
    assert "fold_constants" in cli("--list-passes")[0]
