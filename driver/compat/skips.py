"""For each optimization of onnxsim and onnxslim, the passes and rules that can make the same change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..ir.errors import OptionError
from .arguments import words

# A scale, a bias or a BatchNormalization can reach a layer's weights through any of these.
_INTO_WEIGHTS = "affine_after_weights affine_before_weights parallel_layers layer_chain"
_GEMM = "matmul_add_to_gemm transpose_into_gemm"
_RESHAPES = "reshape_chain reshape_across_unary"
_TRANSPOSES = "transpose_chain transpose_across_elementwise"
_NEUTRAL = "add_exact_zero add_zero multiply_by_one logical_identity constant_chain integer_chain"
_SHAPE_READS = "known_elements shape-values"

ONNXSIM = {
    "eliminate_common_subexpression": "common_subexpression equal_shape_values",
    "eliminate_consecutive_idempotent_ops": f"idempotent clamp_chain {_RESHAPES}",
    "eliminate_duplicate_initializer": "duplicate_constants",
    "eliminate_identity": "identity",
    "eliminate_if_with_const_cond": "constant_condition",
    "eliminate_nop_cast": "cast_to_same_type cast_chain",
    "eliminate_nop_concat": "single_operand",
    "eliminate_nop_dropout": "inference_dropout",
    "eliminate_nop_expand": "same_shape implied_expand",
    "eliminate_nop_flatten": "same_shape reshape_chain",
    "eliminate_nop_monotone_argmax": "",
    "eliminate_nop_pad": "no_padding pad_into_window",
    "eliminate_nop_reshape": "same_shape reshape_chain",
    "eliminate_nop_split": "single_part",
    "eliminate_nop_transpose": "neutral_transpose",
    "eliminate_nop_with_unit": f"{_NEUTRAL} empty_parts",
    "eliminate_shape_gather": _SHAPE_READS,
    "eliminate_shape_op": _SHAPE_READS,
    "eliminate_slice_after_shape": _SHAPE_READS,
    "eliminate_unused_initializer": "unused_initializers",
    "extract_constant_to_initializer": "constant_op",
    "fuse_add_bias_into_conv": _INTO_WEIGHTS,
    "fuse_bn_into_conv": _INTO_WEIGHTS,
    "fuse_concat_into_reshape": "constant_reshape_target",
    "fuse_consecutive_concats": "concat_chain repeated_concat",
    "fuse_consecutive_log_softmax": "log_of_softmax",
    "fuse_consecutive_reduce_unsqueeze": "reduction_keepdims",
    "fuse_consecutive_slices": "slice_chain",
    "fuse_consecutive_squeeze_unsqueeze": _RESHAPES,
    "fuse_consecutive_squeezes": _RESHAPES,
    "fuse_consecutive_transposes": _TRANSPOSES,
    "fuse_consecutive_unsqueezes": _RESHAPES,
    "fuse_matmul_add_bias_into_gemm": _GEMM,
    "fuse_pad_into_conv": "pad_into_window",
    "fuse_pad_into_pool": "pad_into_window",
    "fuse_qkv": "sibling_layers",
    "fuse_transpose_into_gemm": "transpose_into_gemm",
    "nop": "",
    "rewrite_where": "where_negated",
}
ONNXSLIM_STAGES = {
    "constant_folding": "fold",
    "dead_node_elimination": f"identity inference_dropout single_operand {_NEUTRAL} shapes",
    "graph_fusion": "shapes operators algebra weights work",
    "subexpression_elimination": ONNXSIM["eliminate_common_subexpression"],
    "weight_tying": "duplicate_constants",
}
ONNXSLIM_PATTERNS = {
    "EliminationConcat": "concat_chain repeated_concat",
    "EliminationReshape": _RESHAPES,
    "EliminationReshapeAs": "shape-values",
    "EliminationSlice": "slice_chain",
    "EliminationTranspose": _TRANSPOSES,
    "EliminationTransposeAsReshape": "neutral_transpose",
    "EliminationTransposeViewTranspose": "transpose_of_merged_axes transpose_of_merged_batches",
    "EliminationUnsqueeze": _RESHAPES,
    "FusionConcatReshape": "constant_reshape_target",
    "FusionConvAdd": _INTO_WEIGHTS,
    "FusionConvBN": _INTO_WEIGHTS,
    "FusionConvMul": _INTO_WEIGHTS,
    "FusionConvTransposeAdd": _INTO_WEIGHTS,
    "FusionConvTransposeBN": _INTO_WEIGHTS,
    "FusionConvTransposeMul": _INTO_WEIGHTS,
    "FusionGelu": "gelu",
    "FusionGemm": _GEMM,
    "FusionGemmAdd": _INTO_WEIGHTS,
    "FusionGemmMul": _INTO_WEIGHTS,
    "FusionPadConv": "pad_into_window",
    "FusionReduce": "reduction_keepdims",
}


def skipped(given: str | Iterable[str] | None, table: Mapping[str, str], argument: str) -> list[str]:
    """The value of `skip` that leaves out these optimizations."""
    names = words(given, argument)
    for name in names:
        if name not in table:
            raise OptionError(f"`{argument}` cannot skip '{name}'; give some of {', '.join(table)}")
    return [rule for name in names for rule in table[name].split()]
