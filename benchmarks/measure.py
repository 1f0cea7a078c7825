"""The figures for one model, judged by onnx's checker and onnxruntime alone, and those for growth."""

import gc
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import onnxlathe

from .corpus import feeds_of, tolerances_of
from .graphs import generate
from .tools import COPY, run_tool

SOURCE = "source"
TOLERANCE = 2e-4
GROWTH_SIZES = (5_000, 50_000)
_LEVELS = {"off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL, "on": ort.GraphOptimizationLevel.ORT_ENABLE_ALL}
_LATENCY_SECONDS, _LATENCY_TURNS = 0.4, 5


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
    files = [file for file in path.parent.iterdir() if file.suffix not in (".npz", ".json")]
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


def open_session(path, level):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = _LEVELS[level], 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(str(path), options)


def outputs_of(path, feed_sets):
    """The (name, output) pairs, with onnxruntime's optimizations off."""
    session = open_session(path, "off")
    names = [output.name for output in session.get_outputs()]
    return [pair for feeds in feed_sets for pair in zip(names, session.run(None, feeds), strict=True)]


def time_in_turns(paths, feeds, rows):
    """Add session creation time and latency. The models take turns, so a machine's drift hits all alike."""
    for level in _LEVELS:
        sessions, times = {}, {name: [] for name in paths}
        for name, path in paths.items():
            rows[name][f"session_{level}"], sessions[name] = timed(open_session, path, level)
            sessions[name].run(None, feeds)
        while len(times[SOURCE]) < _LATENCY_TURNS or sum(times[SOURCE]) < _LATENCY_SECONDS:
            for name, session in sessions.items():
                times[name].append(timed(session.run, None, feeds)[0])
        for name in paths:
            rows[name][f"latency_{level}"] = statistics.median(times[name]) * 1000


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


def measure_model(source, tools, repeats=1):
    """Yield (name, figures) for the source and each tool. A wrong or missing result has `failed`."""
    feed_sets, (described, domains) = feeds_of(source), describe(source)
    expected = outputs_of(source, feed_sets)
    rows, correct = {SOURCE: described}, {SOURCE: source}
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
                if tool != COPY:
                    described, used = describe(result)
                    row |= described
                    if added := used - domains:
                        raise RuntimeError(f"adds operators of {', '.join(sorted(added))}")
                    onnx.checker.check_model(result)
                    row |= judge(expected, outputs_of(result, feed_sets), tolerances_of(source))
                    correct[tool] = result
            except Exception as failure:  # the checker, onnxruntime and each tool have errors of their own
                row["failed"] = " ".join(str(failure).split())[:160]
        smallest = min(feed_sets, key=lambda feeds: sum(array.size for array in feeds.values()))
        time_in_turns(correct, smallest, rows)
    yield from rows.items()


def measure_growth(family, sizes=GROWTH_SIZES):
    """The CPU seconds of `optimize` on a ModelProto at each size."""
    onnxlathe.optimize(generate(family, 100))
    seconds = []
    for size in sizes:
        model = generate(family, size)
        gc.collect()
        spent, result = timed(onnxlathe.optimize, model, clock=time.process_time)
        if (left := len(operators(result))) > 0.8 * size:
            raise RuntimeError(f"{family}: {left} of {size} ops are left, so the time says nothing")
        seconds.append(spent)
    return seconds
