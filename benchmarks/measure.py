"""The figures for one model, judged by onnx's checker and onnxruntime alone, and those for growth."""

import gc
import importlib.util
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from runtimes import verdict

import onnxlathe

from .corpus import feeds_of, tolerances_of, twin_of
from .graphs import generate
from .tools import EXACT, run_tool

SOURCE, AGAIN, BY_HAND = "source", "source again", "by hand"
TOLERANCE = 2e-4
GROWTH_SIZES = (1_000, 10_000)
# By the name of the module that each is imported as.
RUNTIMES = {"cv2": "OpenCV", "tract": "tract", "MNN": "MNN", "openvino": "OpenVINO"}
_ROUNDS, _SECONDS, _SHORT_RUN = 7, 0.3, 0.1


def nodes(body):
    for node in body.node:
        yield node
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from nodes(inner)


def operators(model):
    """The nodes other than Constant, in all subgraphs and functions: moving a constant earns nothing."""
    every = (node for body in [model.graph, *model.functions] for node in nodes(body))
    return [(node.domain, node.op_type) for node in every if node.op_type != "Constant"]


def describe(path):
    """The figures of a file, and its domains other than the standard one."""
    found = operators(onnx.load(path, load_external_data=False))
    files = [
        file for file in path.parent.iterdir() if file.is_file() and file.suffix not in (".npz", ".json")
    ]
    row = {"ops": len(found), "file_mib": sum(file.stat().st_size for file in files) / 2**20}
    return row, {domain for domain, _ in found} - {"", "ai.onnx"}


def error(want, got):
    """The largest difference as a share of the largest finite magnitude; inf for any other mismatch."""
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return np.inf
    if want.dtype.kind != "f":
        return 0.0 if np.array_equal(want, got) else np.inf
    finite = np.isfinite(want)
    if not np.array_equal(want[~finite], got[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return np.inf
    want, got = want[finite].astype(np.float64), got[finite].astype(np.float64)
    return float(np.abs(want - got).max(initial=0) / max(np.abs(want).max(initial=0), 1e-30))


def timed(job, *arguments, clock=time.perf_counter):
    start = clock()
    answer = job(*arguments)
    return clock() - start, answer


def open_session(path, *, optimizing):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimizing:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(str(path), options)


def outputs_of(path, feed_sets):
    """The (name, output) pairs, with onnxruntime's optimizations off."""
    session = open_session(path, optimizing=False)
    names = [output.name for output in session.get_outputs()]
    return [pair for feeds in feed_sets for pair in zip(names, session.run(None, feeds), strict=True)]


def time_in_turns(paths, feeds, rows):
    """Add each model's share of the source's latency. They take turns, so that drift affects all alike."""
    sessions = {name: open_session(path, optimizing=True) for name, path in paths.items()}
    times = {name: [] for name in paths}
    first = [timed(session.run, None, feeds)[0] for session in sessions.values()]
    while len(times[SOURCE]) < _ROUNDS or sum(times[SOURCE]) < _SECONDS:
        for name, session in sessions.items():
            if min(first) < _SHORT_RUN:
                session.run(None, feeds)  # brings this model's weights back into the processor's caches
            times[name].append(timed(session.run, None, feeds, clock=time.thread_time)[0])
    rows[SOURCE]["milliseconds"] = statistics.median(times[SOURCE]) * 1000
    for name, own in times.items():
        rows.setdefault(name, {})["latency"] = float(np.median(np.divide(own, times[SOURCE])))


def judge(expected, actual, tolerances):
    """Raise if an output is off by more than its tolerance."""
    if [name for name, _ in expected] != [name for name, _ in actual]:
        raise RuntimeError("the outputs have other names")
    worst, identical = 0.0, True
    for (name, want), (_, got) in zip(expected, actual, strict=True):
        if (moved := error(want, got)) > tolerances.get(name, TOLERANCE):
            raise RuntimeError(f"output {name} is off by {moved:.2g}")
        worst, identical = max(worst, moved), identical and want.tobytes() == got.tobytes()
    return {"error": worst, "identical": identical}


def measure_model(source, tools, repeats=1, *, latency=True):
    """The figures of the source, any twin, and each tool. A wrong or missing result has `failed`."""
    feed_sets, (described, domains) = feeds_of(source), describe(source)
    expected, tolerances = outputs_of(source, feed_sets), tolerances_of(source)
    rows, correct = {SOURCE: described}, {SOURCE: source, AGAIN: source}
    if (twin := twin_of(source)).exists():
        rows[BY_HAND], correct[BY_HAND] = judge(expected, outputs_of(twin, feed_sets), tolerances), twin
    with tempfile.TemporaryDirectory() as folder:
        for tool in tools:
            row = rows[tool] = {}
            result, runs = Path(tempfile.mkdtemp(dir=folder), "result.onnx"), []
            try:
                for _ in range(repeats):
                    for file in result.parent.iterdir():
                        file.unlink()
                    runs.append(run_tool(tool, source, result))
                row["seconds"], row["peak_mib"] = map(statistics.median, zip(*runs, strict=True))
                described, used = describe(result)
                row |= described
                if added := used - domains:
                    raise RuntimeError(f"adds operators of {', '.join(sorted(added))}")
                onnx.checker.check_model(result)
                row |= judge(expected, outputs_of(result, feed_sets), tolerances)
                correct[tool] = result
            except Exception as failure:  # the checker, onnxruntime and each tool have errors of their own
                row["failed"] = " ".join(str(failure).split())[:160]
        if latency:
            # Exact mode is judged by its bits, and is left out here to save time.
            time_in_turns(
                {name: path for name, path in correct.items() if name != EXACT}, feed_sets[-1], rows
            )
    return rows


def measure_runtimes(source):
    """Each installed runtime's verdicts on the source and the result, with dynamic and with fixed shapes."""
    feeds = feeds_of(source)[0]
    expected = [array for _, array in outputs_of(source, [feeds])]
    dynamic, fixed = onnx.load(source), onnx.load(source)
    for value in fixed.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True):
            dim.dim_value = size
    found = {}
    for shapes, model in {"dynamic": dynamic, "fixed": fixed}.items():
        both = model, onnxlathe.optimize(model)
        found[shapes] = {
            name: [verdict(runtime, each, feeds, expected) for each in both]
            for runtime, name in RUNTIMES.items()
            if importlib.util.find_spec(runtime)
        }
    return found


def measure_growth(family, sizes=GROWTH_SIZES):
    """The CPU seconds of `optimize` on a ModelProto at each size, and the share of ops left at the last."""
    onnxlathe.optimize(generate(family, 100))
    seconds = []
    for size in sizes:
        model = generate(family, size)
        gc.collect()
        spent, result = timed(onnxlathe.optimize, model, clock=time.process_time)
        seconds.append(spent)
    return {"seconds": seconds, "left": len(operators(result)) / len(operators(model))}
