"""Each decomposition and each lower opset on onnx's node tests, judged by onnxruntime."""

import functools

import numpy as np
import onnx
import pytest
from harness import op_types, run
from node_cases import cases_of

import onnxlathe
from onnxlathe.passes.convert.decompose.table import LOWERING

# These only lose a later form, or take another type.
STAY = """Add ArgMax ArgMin Div Equal GRU IsInf LSTM Max Min Mul QuantizeLinear RNN Range ReduceMax ReduceProd
    ReduceSum Reshape Shape Sub Cast Where Hardmax MaxPool""".split()
BY_FUNCTION = """AffineGrid BlackmanWindow CenterCropPad DynamicQuantizeLinear HammingWindow HannWindow
    NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss""".split()
# onnxruntime runs no case of these as it stands.
NEWER = "Expm1 GeGLU Log1p LogCumSumExp SwiGLU".split()
# Only some forms or ranks of these are replaced, which other tests cover.
STAY += ["Concat", "LpPool", "Transpose"]
# Some cases of these have a computed argument, a form on which runtimes disagree, or an opset below 7.
IN_PART = "Not AveragePool ConvTranspose Pad Pow ReduceMin Resize Upsample GridSample ScatterND Slice".split()
DECOMPOSED = sorted({kind for rule in LOWERING.rules for kind in rule.kinds} - {*STAY, *NEWER}) + BY_FUNCTION
# At later opsets onnxruntime lacks the quantizers, so their cases are first brought to this one.
NEWEST_IN_RUNTIME = 27
RANDOM = {"Bernoulli", "RandomUniformLike"}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def comparable_cases(kind):
    cases = [] if kind in RANDOM else cases_of(kind)
    return [case for case in cases if not case.model.graph.node[0].domain and "training" not in case.name]


def prepared(case):
    """The model with its axes and sizes as constants, as exporters write them, and its other inputs."""
    model, feeds = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    del model.graph.input[:]
    for index, (info, data) in enumerate(zip(case.model.graph.input, case.data_sets[0][0], strict=True)):
        data = as_array(data)
        data = np.asarray(data) if isinstance(data, np.generic) else data
        if index and isinstance(data, np.ndarray) and data.dtype == np.int64 and data.ndim <= 1:
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, info.name))
        else:
            model.graph.input.append(info)
            feeds[info.name] = data
    model.ir_version = max(model.ir_version, 4)
    return model, feeds


def agree(got, wanted):
    if isinstance(wanted, list | tuple):
        return len(got) == len(wanted) and all(map(agree, got, wanted))
    if wanted is None:
        return got is None
    wanted = np.asarray(as_array(wanted))
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-4
    return np.allclose(got, wanted, rtol=10 * tolerance, atol=tolerance, equal_nan=True)


@functools.cache
def runnable(kind, most=10):
    """Those of a sample of the cases on which onnxruntime gives the expected outputs."""
    found = []
    for case in sampled(comparable_cases(kind), most):
        model, feeds = prepared(case)
        if model.opset_import[0].version > NEWEST_IN_RUNTIME:
            try:
                model = onnxlathe.optimize(model, passes=(), target_opset=NEWEST_IN_RUNTIME)
            except onnxlathe.OptionError:
                continue
        try:
            if agree(run(model, feeds), case.data_sets[0][1]):
                found.append((case.name, model, feeds, case.data_sets[0][1]))
        except Exception:  # onnxruntime's errors share no base class
            continue
    return found


def fault(model, feeds, wanted, **options):
    """The refusal, or what is wrong with the result, or None."""
    try:
        result = onnxlathe.optimize(model, verify_each=True, **options)
    except onnxlathe.OptionError as refusal:
        return f"refused: {refusal}"
    if set(op_types(result)) & set(options.get("avoid_ops", ())):
        return "the operator is left"
    if result.opset_import[0].version != options.get("target_opset", model.opset_import[0].version):
        return "the opset stayed"
    try:
        onnx.checker.check_model(result, full_check=True)
        return None if agree(run(result, feeds), wanted) else "the outputs differ"
    except Exception as failure:
        return str(failure)[:300]


def changes(kind, opset):
    """The opsets just below each version of an operator, down to 11."""
    schemas = onnx.defs.get_all_schemas_with_history()
    return sorted(
        {11} | {s.since_version - 1 for s in schemas if s.name == kind and 11 < s.since_version <= opset}
    )


def sampled(cases, most):
    return cases[:: -(-len(cases) // most)] if cases else []


# Their trips depend on an input, or they have the batch axis of opset 8.
NOT_UNROLLED = {"test_loop11", "test_loop13_seq", "test_loop16_seq_none", "test_scan_sum"}


@pytest.mark.parametrize("kind", DECOMPOSED)
def test_avoiding(kind):
    cases = runnable(kind, 40) if kind == "Attention" else runnable(kind)
    assert cases
    for name, *case in cases:
        found = fault(*case, avoid_ops=[kind])
        if kind in IN_PART and found is not None and found.startswith("refused"):
            continue
        assert found.startswith("refused") if name in NOT_UNROLLED else found is None, name


# Opset 11 lacks these operators, or the form that some of their cases have.
MAY_REFUSE = """AveragePool BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Col2Im
    CumProd DFT DeformConv DequantizeLinear Dropout Equal GatherND GridSample Identity If Loop LpPool Max
    MaxPool MelWeightMatrix Min Mod Pad Pow QLinearMatMul QuantizeLinear RegexFullMatch Resize RoiAlign STFT
    ScatterElements ScatterND SequenceMap StringConcat StringSplit TensorScatter OptionalGetElement
    OptionalHasElement""".split()
STANDARD = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain})


@pytest.mark.parametrize("letter", sorted({kind[0] for kind in STANDARD}))
def test_lower_opsets(letter):
    """The cases of an operator take turns at the opsets below its versions."""
    for kind in (kind for kind in STANDARD if kind[0] == letter):
        for turn, (name, model, *case) in enumerate(runnable(kind)):
            opset = model.opset_import[0].version
            targets = changes(kind, opset)
            for target in [targets[-turn % len(targets)]] if opset > 11 else ():
                found = fault(model, *case, target_opset=target)
                assert found is None or (kind in MAY_REFUSE and found.startswith("refused")), (
                    name,
                    target,
                    found,
                )


@pytest.mark.parametrize("kind", [*NEWER, "Gemm", "MeanVarianceNormalization"])
def test_from_beyond_the_runtime(kind):
    cases = [(case, *prepared(case)) for case in comparable_cases(kind)]
    cases = [each for each in cases if next(iter(each[2].values())).dtype == np.float32]
    assert cases
    for case, model, feeds in cases:
        assert fault(model, feeds, case.data_sets[0][1], target_opset=17) is None, case.name


@pytest.mark.parametrize("letter", sorted({kind[0] for kind in STANDARD}))
def test_opsets_9_and_10(letter):
    """These lack many operators, so a refusal is no fault."""
    for kind in (kind for kind in STANDARD if kind[0] == letter):
        for turn, (name, model, *case) in enumerate(runnable(kind)):
            if model.opset_import[0].version > 10:
                found = fault(model, *case, target_opset=9 + turn % 2)
                assert found is None or found.startswith("refused"), (name, found)
