"""Time each inexact rule on a model where it fires, at two sizes: python -m benchmarks.rules [RULE ...]

A figure is the latency with the rule over that without it, in onnxruntime with its own optimizer on.
"""

import argparse
import time

import numpy as np
import onnxruntime as ort
from harness import Fired, make_feeds
from layer_models import model

import onnxlathe
from onnxlathe.passes.pipeline import PASSES, TUNING

# N is the side of an image, C its channels, T a number of tokens and D their width.
# H is half of N, and J is twice C.
SIZES = {
    "small": {"N": 8, "H": 4, "C": 16, "J": 32, "T": 8, "D": 64},
    "large": {"N": 96, "H": 48, "C": 64, "J": 128, "T": 384, "D": 768},
}
ROUNDS, SECONDS, SECONDS_A_TURN = 15, 0.4, 0.002
IMAGE, TOKENS, ROWS, HEADS = "x[1,{C},{N},{N}]", "x[1,{T},{D}]", "x[{T},{D}]", "[1,8,{T},64]"
CONV = "Conv<pads=[1,1,1,1]>({x}, W[{C},{C},3,3], W[{C}])"
POINTWISE = "c = Conv(x, W[{C},{C},1,1], W[{C}]); "
LINEAR = "m = MatMul(x, W[{D},{D}]); c = Add(m, W[{D}]); "
UNIT = """u = ReduceMean(c, {axes}); d = Sub(c, u); q = Pow(d, #2); v = ReduceMean(q, {axes});
    e = Add(v, #1e-5); r = Sqrt(e); n = Div(d, r); """
ENLARGE = 'r = Resize(x, "", #[1,1,2,2]); '
HARD = "a = Add(c, #3); k = Clip(a, #0, #6); "
ATTEND = "s = MatMul(q, t); f = Mul(s, #0.125); p = Softmax<axis=-1>(f); o = MatMul(p, v); "
TURN = """a = Slice({x}, @[0], @[{half}], @[-1]); b = Slice({x}, @[{half}], @[{whole}], @[-1]); n = Neg(b);
    t = Concat<axis=-1>(n, a); g = Concat<axis=-1>(w, w); co = Cos(g); si = Sin(g);
    l = Mul({x}, co); r = Mul(t, si); z = Add(l, r); """
REPEAT = "{0}e = Expand({0}0, @[1,2,4,{{T}},64]); {0} = Reshape({0}e, @[1,8,{{T}},64]); "
SPLIT = "{0}r = Reshape({0}0, @[1,{{T}},8,64]); {1} = Transpose<perm={2}>({0}r); "


def conv(x):
    return CONV.replace("{x}", x)


# The inputs, the ops, the opset, and the outputs if there are more than y.
MODELS = {
    "add_zero": (TOKENS, "a = Add(x, #0); y = Tanh(a)", 18),
    "miscounted_ceil_mode": (
        IMAGE,
        "p = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[0,0,1,1], ceil_mode=1>(x); y = Tanh(p)",
        18,
    ),
    "reduce_single_element": (TOKENS, "a = ReduceSum(x, @[0]); y = Tanh(a)", 18),
    "layer_normalization": (
        TOKENS,
        LINEAR + UNIT.format(axes="@[-1]") + "g = Mul(n, W[{D}]); y = Add(g, W[{D}])",
        18,
    ),
    "instance_normalization": (IMAGE, POINTWISE + UNIT.format(axes="@[2,3]") + "y = Mul(n, W[{C},1,1])", 18),
    "rms_normalization": (
        TOKENS,
        "q = Pow(x, #2); v = ReduceMean(q, @[-1]); e = Add(v, #1e-5); r = Sqrt(e); n = Div(x, r);"
        "y = Mul(n, W[{D}])",
        23,
    ),
    "vector_norm": (TOKENS, "q = Mul(x, x); s = ReduceSum(q, @[-1]); y = Sqrt(s)", 18),
    "lp_normalization": (TOKENS, "p = Softmax(x); n = ReduceL2(p, @[-1]); y = Div(p, n)", 18),
    "gelu": (
        TOKENS,
        LINEAR + "d = Div(c, #1.4142135); e = Erf(d); a = Add(e, #1); h = Mul(c, a); y = Mul(h, #0.5)",
        20,
    ),
    "hard_sigmoid": (IMAGE, POINTWISE + HARD + "y = Div(k, #6)", 13),
    "hard_swish": (IMAGE, POINTWISE + "h = HardSigmoid<alpha=0.16666667>(c); y = Mul(c, h)", 18),
    "swish": (IMAGE, POINTWISE + "s = Sigmoid(c); y = Mul(c, s)", 24),
    "rotary_embedding": (
        f"x{HEADS} w[1,1,{{T}},32]",
        TURN.format(x="x", half=32, whole=64) + "y = Identity(z)",
        23,
    ),
    "partial_rotary_embedding": (
        f"x{HEADS} w[1,1,{{T}},16]",
        "h = Slice(x, @[0], @[32], @[-1]); k = Slice(x, @[32], @[64], @[-1]); "
        + TURN.format(x="h", half=16, whole=32)
        + "y = Concat<axis=-1>(z, k)",
        23,
    ),
    "attention": (
        f"q{HEADS} k{HEADS} v{HEADS}",
        "t = Transpose<perm=[0,1,3,2]>(k); " + ATTEND + "y = Identity(o)",
        23,
    ),
    "attention_grouped_heads": (
        f"q{HEADS} k0[1,2,1,{{T}},64] v0[1,2,1,{{T}},64]",
        REPEAT.format("k") + REPEAT.format("v") + "y = Attention(q, k, v)",
        23,
    ),
    "attention_packed_heads": (
        "q0[1,{T},512] k0[1,{T},512] v0[1,{T},512]",
        "".join(SPLIT.format(name, name, "[0,2,1,3]") for name in "qkv")
        + "o = Attention(q, k, v); m = Transpose<perm=[0,2,1,3]>(o); y = Reshape(m, @[1,{T},512])",
        23,
    ),
    "constant_chain": (TOKENS, "a = Mul(x, #3); b = Add(a, #2); y = Div(b, #7)", 18),
    "multiply_by_reciprocal": (TOKENS + " z[1,{T},{D}]", "r = Reciprocal(z); y = Mul(x, r)", 18),
    "clamp_chain": (IMAGE, POINTWISE + "r = Relu(c); y = Min(r, #6)", 18),
    "log_of_softmax": (TOKENS, "p = Softmax(x); y = Log(p)", 18),
    "zero_bias": (IMAGE, "z = Mul(W[{C}], #0); a = Abs(z); y = Conv(x, W[{C},{C},1,1], a)", 18),
    "affine_after_weights": (IMAGE, f"c = {conv('x')}; m = Mul(c, W[{{C}},1,1]); y = Relu(m)", 18),
    "affine_before_weights": (IMAGE, f"m = Mul(x, W[{{C}},1,1]); y = {conv('m')}", 18),
    "scale_other_factor": (
        TOKENS + " z[1,{D},{T}]",
        "k = MatMul(x, W[{D},{D}]); s = Mul(z, #0.125); y = MatMul(k, s)",
        18,
    ),
    "residual_gate": (
        IMAGE,
        "p = GlobalAveragePool(x); c = Conv(p, W[{C},{C},1,1], W[{C}]); h = HardSigmoid(c); g = Mul(x, h);"
        "y = Add(x, g)",
        18,
    ),
    "pad_into_window": (
        IMAGE,
        "p = Pad(x, @[0,0,0,0,0,0,1,1]); y = Conv<strides=[2,2]>(p, W[{C},{C},3,3])",
        18,
    ),
    "matmul_add_to_gemm": (ROWS + " z[{T},{D}]", "m = MatMul(x, W[{D},{D}]); c = Add(m, z); y = Relu(c)", 18),
    "transpose_into_gemm": (ROWS + " z[{T},{D}]", "t = Transpose(z); y = MatMul(x, t)", 18),
    "flattened_gemm_to_matmul": (
        TOKENS,
        "r = Reshape(x, @[-1,{D}]); g = Gemm(r, W[{D},{D}], W[{D}]); y = Reshape(g, @[1,{T},{D}])",
        18,
    ),
    "sibling_layers": (
        "x[1,{C},{D}]",
        "".join(f"{name} = MatMul(x, W[{{D}},{{D}}]); " for name in "abc") + "p = Mul(a, b); y = Mul(p, c)",
        18,
    ),
    "channels_last_group_normalization": (
        "x[1,{C},{N},{N}]",
        POINTWISE
        + "t = Transpose<perm=[0,2,3,1]>(c); g = Reshape(t, @[1,{N},{N},4,-1]); "
        + UNIT.format(axes="@[1,2,4]").replace("(c,", "(g,")
        + "j = Reshape(n, @[1,{N},{N},{C}]); y = Transpose<perm=[0,3,1,2]>(j)",
        18,
    ),
    "variance_of_centered": (
        TOKENS,
        """u = ReduceMean(x, @[1]); d = Sub(x, u); q = Mul(d, d); v = ReduceMean(q, @[1]);
        m = ReduceMean(d, @[1]); n = Mul(m, m);
        c = Sub(v, n); p = Max(c, #0); e = Add(p, #1e-3); y = Sqrt(e)""",
        18,
    ),
    "gelu_gate_of_erfc": (
        TOKENS,
        LINEAR
        + "n = Neg(c); d = Mul(n, #0.70710678); e = Erf(d); a = Sub(#1, e); h = Mul(c, #0.5); y = Mul(h, a)",
        18,
    ),
    "mish": (IMAGE, POINTWISE + "s = Softplus(c); t = Tanh(s); y = Mul(c, t)", 18),
    "attention_cache": (
        f"q[1,8,1,64] k[1,8,1,64] v[1,8,1,64] a{HEADS} b{HEADS}",
        "keys = Concat<axis=2>(a, k); values = Concat<axis=2>(b, v); y = Attention(q, keys, values)",
        23,
        "y keys values",
    ),
    "causal_attention": (
        f"q{HEADS} k{HEADS} v{HEADS}",
        "e = Expand(#-inf, @[{T},{T}]); m = Trilu(e, @1); y = Attention(q, k, v, m)",
        23,
    ),
    "attention_of_folded_heads": (
        f"q{HEADS} k[1,2,{{T}},64] v[1,2,{{T}},64]",
        "g = Reshape(q, @[1,2,-1,64]); t = Transpose<perm=[0,1,3,2]>(k); s = MatMul(g, t);"
        "r = Reshape(s, @[1,8,{T},{T}]); f = Mul(r, #0.125); p = Softmax<axis=-1>(f);"
        "h = Reshape(p, @[1,2,-1,{T}]); o = MatMul(h, v); y = Reshape(o, @[1,8,{T},64])",
        23,
    ),
    "extremum_chain": (TOKENS, "a = Max(x, W[{D}]); y = Max(a, W[{D}])", 18),
    "reduction_chain": (IMAGE, "a = ReduceMean(x, @[3]); y = ReduceMean(a, @[2])", 18),
    "vectorize_loop": (
        "x[{T},{C}]",
        "y = Scan<num_scan_inputs=1, body = b (float[{C}] r) => (float[{C}] o) "
        "{{ t = Tanh(r); o = Mul(t, r) }}>(x)",
        18,
    ),
    "grouped_product": (
        "q[1,8,1,{T}] v0[1,2,1,{T},64]",
        REPEAT.format("v") + "y = MatMul(q, v)",
        18,
    ),
    "broadcast_product": ("q[1,{T},64] k[8,64,{T}]", "e = Expand(q, @[8,{T},64]); y = MatMul(e, k)", 18),
    "parallel_layers": (IMAGE, POINTWISE + f"d = {conv('x')}; y = Add(c, d)", 18),
    "unread_elements": (TOKENS, LINEAR + "t = Tanh(c); y = Gather<axis=1>(t, @0)", 18),
    "layer_before_enlarging": (IMAGE, ENLARGE + "y = Conv(r, W[{C},{C},1,1], W[{C}])", 18),
    "layer_through_concat": (
        "x[1,{C},{N},{N}] z[1,{C},{H},{H}]",
        ENLARGE.replace("(x,", "(z,") + "j = Concat<axis=1>(r, x); y = Conv(j, W[{C},{J},1,1], W[{C}])",
        18,
    ),
    "elementwise_before_copying": (IMAGE, ENLARGE + "y = Tanh(r)", 18),
    "layer_after_pooling": (TOKENS, LINEAR + "y = ReduceMean(c, @[1])", 18),
    "layer_chain": (TOKENS, LINEAR + "y = MatMul(c, W[{D},{D}])", 18),
    "permutation_into_weights": (IMAGE, "p = Slice(x, @[-1], @[-999], @[1], @[-1]); y = " + conv("p"), 18),
    "one_hot_product": ("int64 i[{T}]", "h = OneHot(i, @{D}, #[0,1]); y = MatMul(h, W[{D},{D}])", 18),
}
# The forms of `tuning` are timed on real models instead.
_RULES = [rule for each in PASSES if each is not TUNING for rule in each.rules]
TIMED = [rule.name for rule in _RULES if not rule.exact or rule.saves_work]
# These hold back where they would save less than their added ops cost.
_COSTED = {rule.name for rule in _RULES if rule.saves_work}


def pair(name, size):
    """The results without the rule and with it."""
    inputs, body, opset, *outputs = MODELS[name]
    source = model(inputs.format(**SIZES[size]), body.format(**SIZES[size]), opset, "float", *outputs)
    fired = Fired()
    without = onnxlathe.optimize(source, skip=name, target_opset=opset)
    result = onnxlathe.optimize(source, enable=name, target_opset=opset, observers=[fired])
    if name not in fired.rules and not (size == "small" and name in _COSTED):
        raise RuntimeError(f"{name} does not fire on its model")
    return without, result


def share(without, result):
    """The median, over rounds in which the two take turns, of the second's time over the first's."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    sessions = [ort.InferenceSession(each.SerializeToString(), options) for each in (without, result)]
    feeds, ratios, start = make_feeds(without, 0), [], time.perf_counter()

    def seconds(session, runs):
        before = time.perf_counter()
        for _ in range(runs):
            session.run(None, feeds)
        return time.perf_counter() - before

    runs = max(int(SECONDS_A_TURN / min(seconds(sessions[0], 1) for _ in range(3))), 1)
    while len(ratios) < ROUNDS or time.perf_counter() - start < SECONDS:
        first, second = (seconds(session, runs) for session in sessions)
        ratios.append(second / first)
    return float(np.median(ratios))


def measure_rule(name):
    return [share(*pair(name, size)) for size in SIZES]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.rules", description=__doc__)
    parser.add_argument(
        "rules", nargs="*", metavar="RULE", help="by default, every rule that is inexact or saves work"
    )
    names = parser.parse_args().rules or TIMED
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"there is no model for {', '.join(unknown)}; choose among {', '.join(MODELS)}")
    print("| Rule | Small | Large |\n|---|--:|--:|")
    for name in names:
        print(f"| `{name}` |", *(f"{each:.2f} |" for each in measure_rule(name)), flush=True)


if __name__ == "__main__":
    main()
