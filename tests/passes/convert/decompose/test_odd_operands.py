"""Decompositions on operands at the edge of what onnxruntime accepts."""

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, check, op_types, parse, run
from layer_models import feeding, model

import onnxlathe


def _ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_split_takes_an_empty_list_of_sizes_for_none():
    model = "g (float[12] x, int64[n] sizes) => (float[?] a, float[?] b) { a, b = Split(x, sizes) }"
    x = np.arange(12, dtype=np.float32)
    feeds = [{"x": x, "sizes": np.array(sizes, np.int64)} for sizes in ([], [5, 7])]
    assert "Split" not in op_types(check(model, avoid_ops=["Split"], feeds=feeds))


def test_range_of_vectors_becomes_a_loop_of_scalars():
    model = "g (float[1] n) => (float[?] y) <float zero = {0}, float one = {1}> { y = Range(zero, n, one) }"
    assert "Loop" in op_types(check(model, target_opset=10, feeds={"n": 3 * _ones(1)}))


def test_a_short_mask_of_integers_is_padded_as_onnxruntime_does():
    model = "g (float[1,2,5,4] x, int8[5,3] m) => (float[1,2,5,4] y) { y = Attention(x, x, x, m) }"
    assert "Attention" not in op_types(check(model, opset=25, avoid_ops=["Attention"]))


def test_float16_scores_overflow_alike_before_and_after():
    model = "g (float16[2,3,4,8] x, float16[2,3,6,8] k) => (float16[2,3,4,8] y) { y = Attention(x, k, k) }"
    assert "Attention" not in op_types(check(model, opset=25, avoid_ops=["Attention"]))


@pytest.mark.parametrize("form", ["align_corners=0", "align_corners=1", 'mode="nearest"'])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_at_positions_that_are_no_index(form, padding):
    model = f"""g (float[1,1,2,2] x, float[1,1,4,2] at) => (float[1,1,1,4] y) {{
        y = GridSample<{form}, padding_mode="{padding}">(x, at) }}"""
    at = np.array([[[[np.nan, 0], [np.inf, 0.3], [0.3, -np.inf], [1e30, 0]]]], np.float32)
    feeds = {"x": np.array([[[[1, 2], [3, 4]]]], np.float32), "at": at}
    result = onnxlathe.optimize(source := parse(model, 22), avoid_ops=["GridSample"])
    assert_equivalent(source, result, feeds)


@pytest.mark.parametrize("opset", [23, 25])
def test_attention_shows_a_hidden_nan_of_its_mask_as_onnxruntime_does(opset):
    model = """g (float[1,1,2,4] x, float[2,2] m) => (float[1,1,2,4] y) {
        y = Attention<is_causal=1>(x, x, x, m) }"""
    feeds = {"x": _ones(1, 1, 2, 4), "m": np.array([[0, np.nan], [0, 0]], np.float32)}
    assert "Attention" not in op_types(check(model, opset=opset, avoid_ops=["Attention"], feeds=feeds))


def test_a_huge_scale_of_attention_does_not_overflow_the_queries():
    model = """g (float[1,1,2,4] q, float[1,1,2,4] k) => (float[1,1,2,4] y) {
        y = Attention<scale=1e30, softcap=3.0>(q, k, k) }"""
    feeds = {"q": 1e10 * _ones(1, 1, 2, 4), "k": np.array([[[[0, 1e-9, 0, 0], [0, 0, 0, 0]]]], np.float32)}
    assert "Attention" not in op_types(check(model, opset=23, avoid_ops=["Attention"], feeds=feeds))


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (
            "g (bool[3,n,6] x) => (bool[3,2,6] y) <int64[2] to = {2,1}> { y = Expand(x, to) }",
            {"only_ops": ["Tile"]},
            "cannot replace Expand",
        ),
        (
            "g (float[3,1] x) => (float[2,3,1] y) <int64[1,3] to = {2,1,1}> { y = Expand(x, to) }",
            {"target_opset": 11, "only_ops": ["Expand"]},
            "not a vector",
        ),
        (
            "g (int32 n) => (float[?] y) { y = HammingWindow<periodic=2>(n) }",
            {"avoid_ops": ["HammingWindow"]},
            "HammingWindow",
        ),
    ],
)
def test_what_cannot_be_decomposed_rightly_is_refused(model, options, reason):
    with pytest.raises(onnxlathe.OptionError, match=reason):
        onnxlathe.optimize(parse(model, 25), **options)


def test_a_function_with_a_scan_needs_the_ranks_of_its_operands():
    model = """g (float[2,4,32] x, float[2,4,4] b, int64[r] shape) => (float[2,4,8,8] state) {
        beta = Reshape(b, shape)
        y, state = LinearAttention<kv_num_heads=4, q_num_heads=4>(x, x, x, "", x, beta) }"""
    with pytest.raises(onnxlathe.OptionError, match="ranks for a Scan"):
        onnxlathe.optimize(parse(model, 27), target_opset=26)


@pytest.mark.parametrize(("batch", "is_assumed"), [("b", True), ("2", False)])
def test_lowering_attention_to_the_kernel_says_what_it_assumes(batch, is_assumed, caplog):
    model = f"g (float[{batch},2,3,4] x) => (float[{batch},2,3,4] y) {{ y = Attention(x, x, x) }}"
    assert op_types(onnxlathe.optimize(parse(model, 25), target_opset=23)) == ["Attention"]
    assert ("no dimension is 0" in caplog.text) == is_assumed


def test_scales_that_are_no_vector_are_not_spread(tmp_path):
    model = """g (float[1,4,6,6] x) => (float[1,4,12,12] y) <float[1,1,1,2] s = {2,2}> {
        y = Resize<axes=[2,3]>(x, "", s) }"""
    (target := tmp_path / "strict.json").write_text('{"forbid": ["Resize with axes"]}')
    check(model, target=target, stays="resize_without_axes")


def test_grid_sample_of_empty_tensors():
    model = "g (float[n,c,3,3] x, float[n,h,w,2] at) => (float[n,c,h,w] y) { y = GridSample(x, at) }"
    sizes = [(1, 0, 2, 2), (0, 2, 2, 2), (1, 2, 2, 0), (2, 3, 4, 5)]
    feeds = [{"x": _ones(n, c, 3, 3), "at": _ones(n, h, w, 2)} for n, c, h, w in sizes]
    result = onnxlathe.optimize(source := parse(model, 22), avoid_ops=["GridSample"])
    assert_equivalent(source, result, feeds)


@pytest.mark.parametrize(("length", "form"), [("n", ""), ("3", "<scale=0.0>")])
def test_attention_that_only_its_function_describes(length, form):
    model = f"""g (float[1,2,3,4] x, float[1,2,{length},4] v) => (float[1,2,3,4] y) {{
        y = Attention{form}(x, x, v) }}"""
    x = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4) / 9
    check(model, opset=25, avoid_ops=["Attention"], fires="function_body", feeds={"x": x, "v": x})


@pytest.mark.parametrize(("opset", "target", "is_assumed"), [(23, 25, True), (25, 24, True), (23, 24, False)])
def test_converting_a_masked_attention_says_what_it_assumes(opset, target, is_assumed, caplog):
    model = "g (float[1,2,3,4] x, bool[3,3] m) => (float[1,2,3,4] y) { y = Attention(x, x, x, m) }"
    onnxlathe.optimize(parse(model, opset), target_opset=target)
    assert ("converted on the assumption that nothing that it hides" in caplog.text) == is_assumed


def test_a_causal_mask_of_integers_is_left_to_the_function():
    model = (
        "g (float[2,2,3,8] x, uint8[3,3] m) => (float[2,2,3,8] y) { y = Attention<is_causal=1>(x, x, x, m) }"
    )
    check(model, opset=24, avoid_ops=["Attention"], fires="function_body")


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_scale_that_the_kernel_refuses_is_not_lowered_to_it(dtype):
    model = f"g ({dtype}[1,2,3,4] x) => ({dtype}[1,2,3,4] y) {{ y = Attention<scale=0.0>(x, x, x) }}"
    check(model, opset=25, target_opset=24, fires="function_body")


def test_a_kept_op_that_would_lose_its_kernel_is_decomposed():
    model = "g (int32[3] x, int32[3] s) => (int32[3] y) { p = PRelu(x, s) y = Neg(p) }"
    assert "PRelu" not in op_types(check(model, opset=16, target_opset=9, keep=["p"]))


def test_a_pool_of_an_image_that_is_one_too_short_is_empty():
    model = "g (float[n,3,h,4] x) => (float[n,3,?,3] y) { y = AveragePool<kernel_shape=[2,2]>(x) }"
    feeds = [{"x": _ones(2, 3, height, 4).cumsum(2)} for height in (1, 2, 5)]
    assert op_types(check(model, avoid_ops=["AveragePool"], feeds=feeds)) == ["Conv", "Slice"]


@pytest.mark.parametrize(
    ("kind", "body", "stays"),
    [
        ("Pad", "y = Pad(u, pads)", "pad_as_concat"),
        ("Expand", "y = Expand(u, three)", "expand_as_product"),
        ("AveragePool", "y = AveragePool<kernel_shape=[1]>(none)", "average_pool_as_conv"),
    ],
)
def test_an_unknown_rank_or_no_channels(kind, body, stays, tmp_path):
    model = f"""g (float[3] x, int64[r] s, float[0,0,2] none) => (float[?] z)
        <int64[2] pads = {{1,2}}, int64 three = {{3}}, int64[1] flat = {{-1}}> {{
        u = Reshape(x, s) {body} z = Reshape(y, flat) }}"""
    (target := tmp_path / "mild.json").write_text(f'{{"avoid": ["{kind}"]}}')
    check(
        model, target=target, stays=stays, feeds={"x": _ones(3), "s": np.array([3]), "none": _ones(0, 0, 2)}
    )


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("sizes", [[2, 3, 1, 4], [2, 3, 5, 1], [2, 1, 3, 1, 2]])
def test_an_affine_grid_with_an_axis_of_one_position(aligned, sizes):
    count = len(sizes) - 2
    model = f"""g (float[2,{count},{count + 1}] theta, int64[{count + 2}] sizes)
        => (float[{"?," * (count + 1)}?] y) {{ y = AffineGrid<align_corners={aligned}>(theta, sizes) }}"""
    feeds = {
        "theta": np.random.default_rng(0).random((2, count, count + 1), np.float32),
        "sizes": np.array(sizes),
    }
    check(model, opset=20, avoid_ops=["AffineGrid"], fires="affine_grid_as_sum", feeds=feeds)


def test_celu_with_an_alpha_of_zero_is_left_to_its_function():
    model = parse("g (float[3] x) => (float[3] y) { y = Celu<alpha=0.0>(x) }")
    assert "Where" not in op_types(onnxlathe.optimize(model, avoid_ops=["Celu"]))


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ("x[2,4,3] w[4,3,3] b[3]", "strides=[2], pads=[1,0], output_padding=[1]"),
        ("x[1,4,3,2] w[4,2,2,3] b[4]", "group=2, strides=[1,3], dilations=[2,1], pads=[0,1,2,1]"),
    ],
)
@pytest.mark.parametrize("bias", ["", ", b"])
def test_a_computed_weight_of_a_transposed_conv_may_be_infinite(inputs, attributes, bias):
    source = model(inputs, f"y = ConvTranspose<{attributes}>(x, w{bias})")
    (feeds,) = feeding(source)
    feeds["w"].flat[1] = np.inf
    check(source, feeds=feeds, avoid_ops=["ConvTranspose"], size_threshold=1 << 20)


def test_a_constant_weight_of_a_transposed_conv_may_be_infinite():
    text = """g (float[1,1,3] x) => (float[1,1,?] y) <float[1,1,2] w = {inf,1}> {
        y = ConvTranspose<strides=[3]>(x, w) }"""
    check(text, avoid_ops=["ConvTranspose"])


def test_a_reflected_border_need_not_fit_an_empty_tensor():
    source = model("x[n,t]", 'y = Pad<mode="reflect">(x, @[0,3,0,2])')
    feeds = [{"x": np.arange(n * t, dtype=np.float32).reshape(n, t)} for n, t in [(2, 4), (0, 2)]]
    check(source, feeds=feeds, avoid_ops=["Pad"])


@pytest.mark.parametrize("kind", ["BlackmanWindow", "HammingWindow", "HannWindow"])
def test_the_size_of_a_window_may_be_any_tensor_of_one_element(kind):
    source = parse(f"g (int32[1,1] x) => (float[?] y) {{ y = {kind}(x) }}")
    check(source, feeds={"x": np.int32([[5]])}, avoid_ops=[kind])


def test_the_taps_of_a_transposed_conv_in_float16_are_summed_in_float32():
    text = "g (float16[1,1,2] x, float16[1,1,2] w) => (float16[1,1,3] y) { y = ConvTranspose(x, w) }"
    feeds = {"x": np.float16([[[300, 300]]]), "w": np.float16([[[300, -300]]])}
    result = check(text, feeds=feeds, avoid_ops=["ConvTranspose"])
    assert onnxlathe.run(result, feeds)["y"][0, 0, 1] == 0


@pytest.mark.parametrize("ends", [(0, 0.3, 0.1), (-101325, 0.001, 1), (2, 1, 1), (1, -1, -0.3), (1, 1, 2)])
def test_a_range_of_floats_keeps_its_count(ends):
    model = "g (float a, float b, float c) => (float[?] y) { y = Range(a, b, c) }"
    feeds = {name: np.array(number, np.float32) for name, number in zip("abc", ends, strict=True)}
    assert_equivalent(source := parse(model), onnxlathe.optimize(source, target_opset=10), feeds)


def test_a_roi_for_all_axes_is_not_spread():
    model = """g (float[1,1,8,8] x, float[8] roi) => (float[1,1,3,3] y) <int64[2] sizes = {3,3}> {
        y = Resize<axes=[3,2], coordinate_transformation_mode="tf_crop_and_resize">(x, roi, "", sizes) }"""
    with pytest.raises(onnxlathe.OptionError, match="Resize"):
        onnxlathe.optimize(parse(model, 19), target_opset=13)


@pytest.mark.parametrize(("batch", "is_assumed"), [("n", True), ("1", False)])
def test_a_concat_as_a_sum_says_what_it_assumes(batch, is_assumed, caplog, tmp_path):
    model = f"""g (float[{batch},1,h,w] x) => (float[?,2,?,?] y) <float[1,1,1,1] k = {{2}}> {{
        a = GlobalAveragePool(x) c = Sub(x, a) p = Conv<strides=[2,2]>(c, k)
        y = Concat<axis=1>(p, c) }}"""
    (target := tmp_path / "strict.json").write_text('{"forbid": ["dynamic Concat"]}')
    assert "Concat" not in op_types(onnxlathe.optimize(parse(model), target=target))
    assert ("Concat was converted on the assumption that no dimension is 0" in caplog.text) == is_assumed


def test_a_window_of_integers_is_not_decomposed():
    model = "g (int32 n) => (uint8[?] y) { y = BlackmanWindow<output_datatype=2>(n) }"
    with pytest.raises(onnxlathe.OptionError, match="truncates"):
        onnxlathe.optimize(parse(model), target_opset=16)


@pytest.mark.parametrize("kind", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("attributes", ["", "<ignore_index=1>"])
def test_a_float16_loss_is_summed_in_float32(kind, attributes):
    model = f"""g (float16[4,2] x, int64[4] t, float16[2] w) => (float16 y) {{
        y = {kind}{attributes}(x, t, w) }}"""
    feeds = {"x": np.float16([[-2, 1]] * 4), "t": np.zeros(4, np.int64), "w": np.float16([3e4, 1])}
    result = onnxlathe.optimize(parse(model), avoid_ops=kind)
    onnx.checker.check_model(result, full_check=True)
    wanted = 2 if kind.startswith("Negative") else np.log1p(np.exp(3))
    np.testing.assert_allclose(onnxlathe.run(result, feeds)["y"], wanted, rtol=1e-3)
    np.testing.assert_allclose(run(result, feeds)[0], wanted, rtol=1e-3)


@pytest.mark.parametrize(
    ("theta", "length", "cause"),
    [("2,3,4", "4", "fit"), ("2,2,2", "4", "fit"), ("n,r,c", "1", "fit"), ("n,r,c", "k", "number of axes")],
)
def test_an_affine_grid_that_is_not_decomposed(theta, length, cause):
    model = f"g (float[{theta}] theta, int64[{length}] size) => (float[] y) {{ y = AffineGrid(theta, size) }}"
    with pytest.raises(onnxlathe.OptionError, match=cause):
        onnxlathe.optimize(parse(model, 20), avoid_ops="AffineGrid")


@pytest.mark.parametrize("size", [[1, 3, 4, 5], [1, 1, 2, 3, 4]])
def test_an_affine_grid_of_one_sample_and_matrices_of_unknown_shape(size):
    rank = len(size)
    model = f"""g (float[n,r,c] theta, int64[{rank}] size) => (float[{",".join("?" * rank)}] y) {{
        y = AffineGrid(theta, size) }}"""
    feeds = {"theta": _ones(1, rank - 2, rank - 1), "size": np.array(size)}
    check(model, opset=20, avoid_ops="AffineGrid", feeds=feeds)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_transposed_conv_of_an_empty_image_by_a_computed_weight(stride):
    model = f"""g (float[1,1,2,n] x, float[1,2,3,3] w) => (float[?,?,?,?] y) {{
        y = ConvTranspose<strides=[{stride},{stride}]>(x, w) }}"""
    feeds = [{"x": _ones(1, 1, 2, width), "w": _ones(1, 2, 3, 3)} for width in (3, 0)]
    assert_equivalent(source := parse(model), onnxlathe.optimize(source, avoid_ops="ConvTranspose"), feeds)
