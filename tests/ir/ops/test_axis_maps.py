"""Every axis map against onnxruntime: an op that is cut, permuted or given a new axis computes the same."""

import itertools

import numpy as np
import pytest
from harness import make_feeds, run
from layer_models import model
from single_op import own_cases

import onnxlathe
from onnxlathe.ir import Builder, Module, tensor_type
from onnxlathe.ir.graph.attributes import REDUCTIONS
from onnxlathe.ir.ops.base.axis_map import ADDED
from onnxlathe.ir.ops.base.operator import OPERATORS, Operator, axis_map, specified_map
from onnxlathe.ir.ops.base.traits import Trait
from onnxlathe.ir.ops.kinds import BROADCASTING, POOLS, UNARY, having

X, IMAGE = "x[2,3,4]", "x[2,4,6,5]"
INTEGRAL = {"BitShift": "uint8", "BitwiseAnd": "int32", "BitwiseNot": "int32", "BitwiseOr": "int32"}
INTEGRAL |= {"BitwiseXor": "int32", "And": "bool", "Not": "bool", "Or": "bool", "Xor": "bool"}
ATTRIBUTES = {"Cast": "<to=11>", "BitShift": '<direction="LEFT">', "Mod": "<fmod=1>"}
QKV = "q[2,4,3,2] k[2,4,5,2] v[2,4,5,6]"
# Newer than any opset that onnxruntime runs. They share their entries with operators that it does run.
TOO_NEW = {"Expm1", "Log1p"}


def family(kind):
    dtype = INTEGRAL.get(kind, "float")
    operands = "x" if kind in UNARY else "x, z"
    body = f"y = {kind}{ATTRIBUTES.get(kind, '')}({operands})"
    return f"{dtype} x[2,3,4] {dtype} z[3,1]", body, "a b c", 24 if kind == "Swish" else 20


# The inputs, the op, the labels of the first result with `*` for those that are mixed, and the opset.
CASES = [
    *(family(kind) for kind in sorted((UNARY | BROADCASTING) - TOO_NEW - {"Where"})),
    ("bool c[3,1] x[2,3,4] z[4]", "y = Where(c, x, z)", "a b c"),
    ("x[2,1,4] z[1,1,1,1]", "y = Add(x, z)", "a b c d"),
    (X, "y = Clip(x, #-0.5, #0.5)", "a b c"),
    (X, "y = PRelu(x, W[3,1])", "a b c"),
    ("x[2,3] double z[5]", "y = CastLike(x, z)", "a b"),
    (X, "y = QuantizeLinear(x, #0.1)", "a b c"),
    ("int8 x[2,3,4]", "y = DequantizeLinear(x, P[3])", "a b c"),
    ("x[2,3,4] z[2,5,4]", "y = Concat<axis=-2>(x, z)", "a * c"),
    (X, "y, z = Split<axis=2>(x, @[1,3])", "a b *"),
    (X, "y, z = Split(x)", "* b c", 11),
    (X, "y = LpNormalization(x)", "a b *"),
    (X, "y, z = TopK<axis=1>(x, @[2])", "a * c"),
    (X, "y = CumSum(x, @1)", "a * c"),
    (X, "y = CumProd(x, @-1)", "a b *", 26),
    *((X, f"y = {kind}<axis=1>(x)", "a * c") for kind in ("Softmax", "LogSoftmax", "Hardmax")),
    (X, "y = Softmax(x)", "a * *", 11),
    (IMAGE, "y = Softmax<axis=2>(x)", "a b * *", 9),
    (X, "y, z, w = LayerNormalization(x, W[4], W[4])", "a b *"),
    (IMAGE, "y = LayerNormalization<axis=2>(x, W[6,5])", "a b * *"),
    (X, "y = RMSNormalization(x, W[3,4])", "a b *", 23),
    (IMAGE, "y = Trilu(x, @1)", "a b * *"),
    *((X, f"y = {kind}<keepdims=0>(x, @[1])", "a c") for kind in REDUCTIONS),
    (X, "y = ReduceSum<axes=[0,-1]>(x)", "* b *", 11),
    (X, "y = ArgMax(x)", "* b c"),
    (X, "y = ArgMin<axis=-1, keepdims=0>(x)", "a b"),
    (X, "y = Transpose<perm=[2,0,1]>(x)", "a b c"),
    (X, "y = Reshape(x, @[2,3,2,2])", "a b c *"),
    (X, "y = Reshape(x, @[6,1,4])", "a * c"),
    (IMAGE, "y = Reshape(x, @[2,6,4,5])", "a b * c"),
    (IMAGE, "y = Flatten<axis=2>(x)", "a b"),
    ("x[2,1,4]", "y = Squeeze(x, @[1])", "a c"),
    (X, "y = Unsqueeze(x, @[0,2])", "* a * b c"),
    (X, "y = Slice(x, @[1], @[9], @[-1], @[2])", "a b *"),
    (X, "y = Slice<starts=[1], ends=[2]>(x)", "* b c", 9),
    (X, "y = Pad(x, @[0,1,0,0,2,0], #3)", "a * c"),
    (X, 'y = Pad<mode="reflect">(x, @[1,2], , @[-1])', "a b *"),
    (X, "y = Pad<pads=[0,0,1,0,0,0]>(x)", "a b *", 10),
    (X, "y = Tile(x, @[1,2,1])", "a * c"),
    ("x[3,1]", "y = Expand(x, @[2,1,4])", "a b c"),
    ("x[2,4,3] int64 i[5,2]", "y = Gather<axis=1>(x, i)", "a b c d"),
    (X, "y = Gather<axis=1>(x, @2)", "a c"),
    ("x[2,4,3] int64 i[2,5,2]", "y = GatherElements<axis=1>(x, i)", "a * *"),
    (IMAGE, 'y = Resize<mode="linear">(x, , #[1,1,2,2])', "a b * *"),
    (IMAGE, "y = Resize(x, , , @[2,8,12,5])", "a * * d"),
    (IMAGE, "y = Resize<axes=[1,3]>(x, , , @[4,7])", "a b c *"),
    (IMAGE, "y = Upsample<scales=[1.0,1.0,2.0,1.0]>(x)", "a b * d", 7),
    *(
        (IMAGE, f"y = {kind}{'' if 'Global' in kind else '<kernel_shape=[2,2]>'}(x)", "n c * *")
        for kind in POOLS
    ),
    (IMAGE, "y = InstanceNormalization(x, W[4], W[4])", "n c * *"),
    (IMAGE, "y = GroupNormalization<num_groups=2>(x, W[4], W[4])", "n * * *", 21),
    (IMAGE, "y = BatchNormalization(x, W[4], W[4], W[4], P[4])", "n c h w"),
    (IMAGE, "y = LRN<size=3>(x)", "n * * *"),
    (IMAGE, "y = DepthToSpace<blocksize=2>(x)", "n * * *"),
    ("x[2,3,4,6]", "y = SpaceToDepth<blocksize=2>(x)", "n * * *"),
    (f"{IMAGE} g[2,3,4,2]", "y = GridSample(x, g)", "n c h w"),
    ("x[3,2,4] h[1,2,5]", "y, z = GRU<hidden_size=5>(x, W[1,15,4], W[1,15,5], , , h)", "* * n *"),
    ("x[3,2,4]", "y, z, w = LSTM<hidden_size=2>(x, W[1,8,4], W[1,8,2])", "* * n *"),
    ("x[3,2,4]", "y = RNN<hidden_size=2>(x, W[1,2,4], W[1,2,2])", "* * n *"),
    (IMAGE, "y = Conv(x, W[3,4,1,1], W[3])", "n o h w"),
    (IMAGE, "y = Conv(x, W[3,4,3,1])", "n o * w"),
    (IMAGE, "y = Conv<strides=[2,1], pads=[0,0,0,1]>(x, W[3,4,1,1])", "n o * *"),
    (IMAGE, "y = Conv<group=4>(x, W[4,1,3,3], W[4])", "n o * *"),
    (IMAGE, "y = Conv<group=2>(x, W[6,2,1,1], W[6])", "n * h w"),
    (IMAGE, "y = ConvTranspose(x, W[4,3,1,1])", "n * * *"),
    ("uint8 x[2,4,3,3] uint8 w[3,4,1,1]", "y = ConvInteger(x, w)", "n * * *"),
    (
        "uint8 x[2,4,3,3] uint8 w[3,4,1,1] uint8 z[]",
        "y = QLinearConv(x, #0.5, z, w, #0.5, z, #0.5, z)",
        "n * * *",
    ),
    *own_cases("AXIS_MAPS"),
    ("x[2,16,1]", "y = STFT(x, @4, W[8])", "n * * *"),
    ("x[9,2,3] int64 n[2]", "y = ReverseSequence(x, n)", "* n *"),
    ("x[2,9] int64 n[2]", "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", "n *"),
    ("int64 i[2,3]", "y = OneHot<axis=1>(i, @5, #[0,1])", "a * b"),
    ("x[2,9,3] int64 i[2,1,2] u[2,1,2]", "y = ScatterElements<axis=1>(x, i, u)", "a * *"),
    ("x[2,9] int64 i[2,1] u[2,1]", "y = Scatter<axis=1>(x, i, u)", "a *", 9),
    ("x[3,4]", "y = Gemm(x, W[4,5], W[5])", "m n"),
    ("x[4,3]", "y = Gemm<transA=1, transB=1>(x, W[5,4], W[3,1])", "m n"),
    (X, "y = MatMul(x, W[4,5])", "b m n"),
    (X, "y = MatMul(x, W[4])", "b m"),
    ("x[4] z[2,4,3]", "y = MatMul(x, z)", "b n"),
    ("x[4]", "y = MatMul(x, W[4,3])", "n"),
    ("x[2,1,3,4] z[2,5,4,2]", "y = MatMul(x, z)", "a b m n"),
    ("x[3,4] z[2,5,4,2]", "y = MatMul(x, z)", "a b m n"),
    ("uint8 x[2,3,4] uint8 w[4,5] uint8 a[] uint8 b[5]", "y = MatMulInteger(x, w, a, b)", "b m n"),
    (X, 'y = Einsum<equation="...k->...">(x)', "a b"),
    ("x[2,3,4] z[5,4,2]", 'y = Einsum<equation="bik,jkb->bij">(x, z)', "b i j"),
    (f"{QKV} m[3,5]", "y = Attention(q, k, v, m)", "b h q *", 23),
    (QKV, "y = Attention<is_causal=1>(q, k, v)", "b h * *", 23),
    ("q[2,4,3,2] k[2,2,5,2] v[2,2,5,2]", "y = Attention(q, k, v)", "b * q *", 23),
    ("q[2,3,8] k[2,5,8] v[2,5,8]", "y = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v)", "b q *", 23),
    (f"{QKV} m[2,1,3,7] a[2,4,2,2] b[2,4,2,6]", "y, z, w = Attention(q, k, v, m, a, b)", "b h q *", 23),
    ("x[2,3,5,4] c[2,5,2] s[2,5,2]", "y = RotaryEmbedding(x, c, s)", "b h s *", 23),
    ("x[2,5,8] int64 p[2,5]", "y = RotaryEmbedding<num_heads=2>(x, W[8,2], W[8,2], p)", "b s *", 23),
]


class Case:
    def __init__(self, inputs, body, labels, opset=18):
        outputs = body.partition("=")[0].replace(",", " ")
        self.source, self.labels = model(inputs, body, opset, outputs=outputs), labels.split()
        self.module = onnxlathe.infer(onnxlathe.lower(self.source))
        (self.op,) = self.module.graph.ops
        self.axes = specified_map(self.op)

    def arrays(self, trial):
        """The operands and the results."""
        feeds = make_feeds(self.source, trial)
        operands = [feeds.get(v.name) if v.tensor is None else v.tensor.array() for v in self.op.operands]
        return operands, run(self.source, feeds)

    def rebuilt(self, layout, arrays):
        """The results of the op in another layout, or None if it cannot work in that one."""
        if layout is None or (rebuild := self.axes.plan(layout)) is None:
            return None
        assert layout.source == arrays[0].shape
        module = Module.empty(opset=self.op.version)
        build, feeds, operands = Builder(module), {}, []
        for old, labels, array in zip(self.op.operands, layout.operands, arrays, strict=True):
            if array is None or (labels is None and old.tensor is not None):
                operands.append(None if array is None else build.constant(array))
            else:
                feeds[name := f"i{len(feeds)}"] = np.array(array, order="C")
                operands.append(build.input(name, tensor_type(old.dtype, array.shape)))
        for index, (old, new) in enumerate(zip(self.op.results, rebuild(build, operands), strict=True)):
            build.output(new, f"o{index}", tensor_type(old.dtype))
        results = run(onnxlathe.emit(module), feeds)
        assert layout.shape == results[0].shape
        return results


def assert_close(got, want):
    for a, b in zip(got, want, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def laid_out(array, old, new):
    if array is None or old is None:
        return array
    sizes = dict(zip(old, array.shape, strict=True))
    order = [old.index(label) for label in new if label in old]
    order += [axis for axis in range(len(old)) if axis not in order]
    return array.transpose(order).reshape([sizes.get(label, 1) for label in new])


@pytest.fixture(params=CASES, ids=lambda case: case[1], scope="module")
def case(request):
    return Case(*request.param)


def test_the_independent_axes(case):
    assert [label in case.axes.mixed for label in case.axes.results[0]] == [k == "*" for k in case.labels]


def test_cutting_the_operands_cuts_the_results(case):
    axes, (operands, results) = case.axes, case.arrays(0)

    def without_first(array, labels, label, step):
        if array is None or label not in (labels or ()) or array.shape[labels.index(label)] == 1:
            return array
        count = step // axes.unit(labels, array.shape, label)
        return np.delete(array, range(count), labels.index(label))

    for label in set(axes.results[0]) - axes.mixed:
        sides = [(axes.operands[0], operands[0].shape), (axes.results[0], results[0].shape)]
        step = int(np.lcm.reduce([axes.unit(*side, label) for side in sides]))
        cut = [without_first(*pair, label, step) for pair in zip(operands, axes.operands, strict=True)]
        want = [without_first(*pair, label, step) for pair in zip(results, axes.results, strict=True)]
        assert_close(case.rebuilt(axes.resized(cut[0].shape, want[0].shape), cut), want)


def test_permuting_the_operands_permutes_the_results(case):
    axes, (operands, results) = case.axes, case.arrays(0)
    orders = [*itertools.permutations(axes.results[0]), *itertools.permutations(axes.operands[0])]
    layouts = list(dict.fromkeys(filter(None, map(axes.permuted, orders))))
    assert axes.plan(axes.layout) is not None
    for layout in layouts[:: 1 + len(layouts) // 12]:
        moved = list(map(laid_out, operands, axes.operands, layout.operands))
        if (got := case.rebuilt(layout, moved)) is not None:
            assert_close(got, list(map(laid_out, results, axes.results, layout.results)))


def test_stacking_the_operands_stacks_the_results(case):
    axes, trials = case.axes, [case.arrays(trial) for trial in (0, 1)]
    given = [
        i
        for i, labels in enumerate(axes.operands)
        if labels is not None and case.op.operands[i].tensor is None
    ]
    for chosen in [given, *itertools.combinations(given, 1)]:
        layout = axes.extended(chosen, 2)
        samples = [
            [own[i] if i in chosen else each for i, each in enumerate(trials[0][0])] for own, _ in trials
        ]
        stacked = [
            laid_out(np.stack(pair), (ADDED, *old), new) if i in chosen else laid_out(pair[0], old, new)
            for i, (*pair, old, new) in enumerate(zip(*samples, axes.operands, layout.operands, strict=True))
        ]
        if (got := case.rebuilt(layout, stacked)) is not None:
            each = [case.rebuilt(axes.layout, sample) for sample in samples]
            assert_close(got, list(map(np.stack, zip(*each, strict=True))))


def test_every_operator_with_a_map_has_a_case():
    covered = {case[1].partition("= ")[2].replace("<", "(").partition("(")[0] for case in CASES}
    readers = {kind: definition.reader for kind, definition in OPERATORS.items() if "::" not in kind}
    mapped = {kind for kind, cls in readers.items() if cls.equation or cls.axis_map is not Operator.axis_map}
    mapped |= set(having(Trait.ALONG_AXIS))
    # No rule moves these. Their maps serve `batch`, whose tests cover them.
    fixed = {"MeanVarianceNormalization", "QLinearMatMul", "SimplifiedLayerNormalization"}
    assert mapped - covered == TOO_NEW | fixed


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, "y, z = MaxPool<kernel_shape=[2,2]>(x)"),
        ("x[3,3]", 'y = Einsum<equation="ii->i">(x)'),
        ("x[2,0]", "y = Flatten(x)"),
        (f"{X} int64 a[1]", "y = ReduceSum(x, a)"),
        (f"{X} int64 r[k]", "y = Tile(x, r)"),
        (IMAGE, "y, z, w = BatchNormalization<training_mode=1>(x, W[4], W[4], W[4], P[4])"),
    ],
)
def test_an_op_whose_axes_cannot_be_told_has_no_map(inputs, body):
    assert Case(inputs, body, "").axes is None


def test_symbolic_sizes_are_grouped():
    module = onnxlathe.infer(onnxlathe.lower(model("x[b,s,6]", "y = Reshape(x, @[-1,2,3])")))
    axes = axis_map(module.graph.ops[0])
    assert (axes.operands[0], axes.results[0], axes.mixed) == ((0, 1, 2), (0, 2, 3), {1, 3})
