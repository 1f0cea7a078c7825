"""What a result costs in onnxruntime before its first answer, and what `tune` gains."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import onnxlathe

from .corpus import feeds_of, tolerances_of
from .measure import SOURCE, judge, outputs_of, time_in_turns

TUNED_MODELS = ("kokoro", "minilm", "piper", "ppocr-det", "ppocr-rec", "whisper-torchscript")
# The same model may peak a quarter higher in one process than in the next.
_PROCESSES = 6
_CHILD = """
import sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 4
before = time.process_time()
session = onnxruntime.InferenceSession(sys.argv[1], options)
print(time.process_time() - before)
session.run(None, dict(numpy.load(sys.argv[2])))
print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


def _cost(model, feeds):
    """The seconds to create a session, and the peak KiB after one run."""
    runs = [subprocess.check_output([sys.executable, "-c", _CHILD, model, feeds]) for _ in range(_PROCESSES)]
    return np.min([list(map(float, run.split())) for run in runs], axis=0)


def measure_startup(source):
    """Both costs as shares of the source's: for the result as saved by default, then with a data file."""
    feeds, module = source.with_name("feeds1.npz"), onnxlathe.optimize(source)
    own, shares = _cost(source, feeds), []
    for external in (None, True):
        with tempfile.TemporaryDirectory() as folder:
            onnxlathe.save(module, result := Path(folder, "result.onnx"), external_data=external)
            shares += (_cost(result, feeds) / own).tolist()
    return shares


def measure_tuning(source):
    feed_sets, rows = feeds_of(source), {SOURCE: {}}
    won = onnxlathe.tune(source, sample_data=feed_sets[-1])
    with tempfile.TemporaryDirectory() as folder:
        paths = {SOURCE: source}
        for name, options in {"default": {}, "tuned": won}.items():
            onnxlathe.save(onnxlathe.optimize(source, **options), path := Path(folder, f"{name}.onnx"))
            paths[name] = path
        judge(outputs_of(source, feed_sets), outputs_of(paths["tuned"], feed_sets), tolerances_of(source))
        time_in_turns(paths, feed_sets[-1], rows)
    return {name: rows[name]["latency"] for name in ("default", "tuned")} | {"rules": won.get("enable", [])}
