"""The time of `onnxlathe.run` as a multiple of onnxruntime's, each on one thread.

Run `python -m benchmarks.interpreter FOLDER...`, where each folder has a model.onnx and a feeds0.npz.
"""

import functools
import os
import sys
import time
import timeit
from pathlib import Path

ROUNDS = 5


def fastest(function, *arguments):
    call = functools.partial(function, *arguments)
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=ROUNDS))


def main(folders):
    # BLAS reads these when NumPy is imported.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    import numpy as np
    import onnxruntime

    import onnxlathe

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for folder in map(Path, folders):
        path, feeds = folder / "model.onnx", dict(np.load(folder / "feeds0.npz"))
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        theirs, ours = fastest(session.run, None, feeds), fastest(onnxlathe.run, onnxlathe.load(path), feeds)
        print(f"{folder.name}: {ours * 1e3:.0f} ms against {theirs * 1e3:.1f} ms, {ours / theirs:.1f} times")


if __name__ == "__main__":
    main(sys.argv[1:])
