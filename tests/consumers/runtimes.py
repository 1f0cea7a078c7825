"""Running a model in OpenVINO, OpenCV, tract and MNN, each in a process of its own, since some crash."""

import importlib
import multiprocessing
import os
import tempfile

import numpy as np
import onnx

TOLERANCE, SECONDS = 2e-3, 60


def _openvino(ov, feeds, outputs):
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    result = ov.Core().compile_model("model.onnx", "CPU", settings)(feeds)
    return [result[index] for index in range(len(outputs))]


def _opencv(cv2, feeds, outputs):
    net = cv2.dnn.readNetFromONNX("model.onnx")
    for name, value in feeds.items():
        net.setInput(value, name)
    return net.forward(outputs)


def _tract(tract, feeds, outputs):
    """With the input sizes given at load time, which is tract's usual way to run a dynamic model."""
    model = tract.onnx().load("model.onnx")
    inputs = [feeds[model.input_name(index)] for index in range(model.input_count())]
    for index, value in enumerate(inputs):
        model.set_input_fact(
            index, ",".join([*map(str, value.shape), f"{value.dtype.kind}{8 * value.itemsize}"])
        )
    for index in range(len(outputs)):
        model.set_output_fact(index, None)
    return [each.to_numpy() for each in model.into_model().into_runnable().run(inputs)]


def _mnn(mnn, feeds, outputs):
    converter = importlib.import_module("_tools")  # without the wrapper that reports usage
    converter.mnnconvert("mnnconvert -f ONNX --modelFile model.onnx --MNNModel m.mnn --bizCode x".split())
    net, expr = mnn.nn.load_module_from_file("m.mnn", list(feeds), outputs, thread_num=1), mnn.expr
    inputs = [
        expr.const(np.ascontiguousarray(value, dtype), list(value.shape), expr.NCHW, kind)
        for value in feeds.values()
        for dtype, kind in [("f4", expr.float) if value.dtype.kind == "f" else ("i4", expr.int)]
    ]
    return [np.array(expr.convert(each, expr.NCHW).read()) for each in net.forward(inputs)]


# By the name of the module that each is imported as.
RUNTIMES = {"openvino": _openvino, "cv2": _opencv, "tract": _tract, "MNN": _mnn}


def _child(runtime, folder, feeds, outputs):
    os.chdir(folder)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    results = RUNTIMES[runtime](importlib.import_module(runtime), feeds, outputs)
    np.savez("results.npz", *(np.array(each, np.float64).squeeze() for each in results))


def verdict(runtime, model, feeds, expected, seconds=SECONDS):
    """One of `ok`, `refuses` and `wrong`."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        arguments = runtime, folder, feeds, [output.name for output in model.graph.output]
        child = multiprocessing.get_context("fork").Process(target=_child, args=arguments)
        child.start()
        child.join(seconds)
        child.kill()
        if not os.path.exists(f"{folder}/results.npz"):
            return "refuses"
        results = list(np.load(f"{folder}/results.npz").values())
    if len(results) != len(expected):
        return "refuses"
    for got, want in zip(results, map(np.squeeze, expected), strict=True):
        if got.shape != want.shape or not np.abs(got - want).max() <= TOLERANCE * np.abs(want).max():
            return "wrong"
    return "ok"
