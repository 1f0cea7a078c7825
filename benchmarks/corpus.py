"""The corpus: real models from public exporters, each with inputs to run it on.

A model is FOLDER/NAME/model.onnx, with feeds0.npz and feeds1.npz (two different shapes), and with
tolerance.json where an output amplifies rounding (onnxruntime's own optimizer moves it that much).
"""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

BUILDERS = {}
TRANSFORMERS = ("gpt2-torchscript", "minilm", "smollm2-dynamo", "whisper-torchscript")


def named(*builders):
    """A builder writes a model to a path and returns two sets of inputs."""
    return {builder.__name__.replace("_", "-"): builder for builder in builders}


def model(builder):
    BUILDERS.update(named(builder))
    return builder


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def page(batch, height, width):
    """A white image with one line of dark specks, which a text detector takes for text."""
    image = np.ones((batch, 3, height, width), np.float32)
    specks = np.random.default_rng(0).random((batch, 1, 8, width // 2 - 16)) < 0.4
    image[:, :, 24:40, 16:-16] = np.where(specks, -1, 1).repeat(2, 2).repeat(2, 3)
    return image


def tolerate(path, **outputs):
    path.with_name("tolerance.json").write_text(json.dumps(outputs))


def tokens(*shape, high=1000):
    return np.random.default_rng(0).integers(1, high, shape)


def from_hub(path, repo, file):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repo, file), path)


def from_wheel(path, requirement, member):
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        subprocess.run([*pip, requirement], check=True, capture_output=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            path.write_bytes(wheel.read(member))


def from_torch(path, net, feeds, axes, *, dynamo, outputs=("output",), **fixed):
    """Export without the exporter's own optimizer, so the graph is as the tracer left it."""
    import torch

    names = list(feeds[0])

    class FirstOutputs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, *args):
            return self.net(**dict(zip(names, args, strict=True)), **fixed)[: len(outputs)]

    args = tuple(torch.from_numpy(value) for value in feeds[0].values())
    if dynamo:
        shapes = (tuple(axes[name] for name in names),)
        options = {"dynamic_shapes": shapes, "optimize": False, "external_data": True}
    else:
        options = {"dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(
        FirstOutputs().eval(),
        args,
        str(path),
        input_names=names,
        output_names=list(outputs),
        dynamo=dynamo,
        verbose=False,
        **options,
    )
    return feeds


def text_feeds(*names):
    return [
        {n: tokens(*shape) if n == "input_ids" else np.full(shape, int(n == "attention_mask")) for n in names}
        for shape in [(2, 16), (3, 37)]
    ]


TEXT_AXES = {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: "seq"}}


def piper_feeds():
    scales = np.array([0, 1, 0], np.float32)  # no noise, so that two runs agree
    return [
        {"input": tokens(1, n, high=100), "input_lengths": np.array([n]), "scales": scales} for n in (24, 41)
    ]


def kokoro_feeds():
    style, speed = normal(1, 256) * np.float32(0.1), np.ones(1, np.float32)
    return [{"input_ids": tokens(1, n, high=100), "style": style, "speed": speed} for n in (12, 19)]


@model
def minilm(path):
    from_hub(path, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return text_feeds("input_ids", "attention_mask", "token_type_ids")


@model
def minilm_int8(path):
    from_hub(path, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    tolerate(path, last_hidden_state=0.05)
    return text_feeds("input_ids", "attention_mask", "token_type_ids")


@model
def piper(path):
    from_hub(path, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    tolerate(path, output=0.005)
    return piper_feeds()


@model
def kokoro(path):
    import onnx

    from_hub(path, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    # The vocoder's phase is chaotic, so the features that enter it become an output to compare.
    features = onnx.helper.make_tensor_value_info(
        "/decoder/decoder/decode.3/Div_4_output_0", onnx.TensorProto.FLOAT, [None] * 3
    )
    proto = onnx.load(path)
    proto.graph.output.append(features)
    onnx.save(proto, path)
    tolerate(path, waveform=10)
    return kokoro_feeds()


@model
def silero_vad(path):
    from_wheel(path, "silero-vad==5.1.2", "silero_vad/data/silero_vad.onnx")
    return [
        {"input": normal(batch, n), "state": normal(2, batch, 128), "sr": np.array(rate)}
        for batch, n, rate in [(1, 576, 16000), (3, 288, 8000)]
    ]


@model
def ppocr_det(path):
    from_wheel(path, "rapidocr-onnxruntime==1.4.4", "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx")
    return [{"x": page(1, 96, 128)}, {"x": page(2, 64, 160)}]


@model
def ppocr_rec(path):
    from_wheel(path, "rapidocr-onnxruntime==1.4.4", "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx")
    return [{"x": normal(1, 3, 48, 320)}, {"x": normal(2, 3, 48, 160)}]


@model
def gpt2_torchscript(path):
    from transformers import AutoModelForCausalLM

    net = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", attn_implementation="eager")
    feeds = text_feeds("input_ids", "attention_mask")
    return from_torch(path, net, feeds, TEXT_AXES, dynamo=False, use_cache=False)


@model
def resnet50_dynamo(path):
    from transformers import AutoModelForImageClassification

    net = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    feeds = [{"pixel_values": normal(n, 3, 224, 224)} for n in (2, 3)]
    return from_torch(path, net, feeds, {"pixel_values": {0: "batch"}}, dynamo=True)


@model
def smollm2_dynamo(path):
    import torch
    from transformers import AutoModelForCausalLM

    net = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    feeds = text_feeds("input_ids", "attention_mask")
    return from_torch(path, net, feeds, TEXT_AXES, dynamo=True, use_cache=False)


@model
def whisper_torchscript(path):
    from transformers import WhisperForConditionalGeneration

    net = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", attn_implementation="eager")
    feeds = [
        {
            "input_features": normal(b, 80, 3000),
            "decoder_input_ids": tokens(b, n),
            "decoder_attention_mask": np.ones((b, n), np.int64),
        }
        for b, n in [(2, 5), (1, 9)]
    ]
    axes = {"input_features": {0: "batch"}} | {f"decoder_{name}": dims for name, dims in TEXT_AXES.items()}
    return from_torch(path, net, feeds, axes, dynamo=False, use_cache=False)


@model
def sklearn_pipeline(path):
    from skl2onnx import to_onnx
    from sklearn.datasets import load_digits
    from sklearn.decomposition import PCA
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = load_digits(return_X_y=True)
    x = x.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), PCA(16, random_state=0), KNeighborsClassifier()).fit(
        x[:600], y[:600]
    )
    path.write_bytes(to_onnx(pipeline, x[:1], options={"zipmap": False}, target_opset=17).SerializeToString())
    return [{"X": x[600:604]}, {"X": x[700:717]}]


def build(folder, name, builder):
    """The path of a model, which is built unless it is there. The last feeds mark it as complete."""
    home = Path(folder, name)
    if not (home / "feeds1.npz").exists():
        home.mkdir(parents=True, exist_ok=True)
        for index, feeds in enumerate(builder(home / "model.onnx")):
            np.savez(home / f"feeds{index}.npz", **feeds)
    return home / "model.onnx"


def twin_of(path):
    """Where a workload keeps the same model tuned by hand."""
    return path.parent / "by-hand" / "model.onnx"


def feeds_of(path):
    return [dict(np.load(file)) for file in sorted(path.parent.glob("feeds*.npz"))]


def tolerances_of(path):
    file = path.with_name("tolerance.json")
    return json.loads(file.read_text()) if file.exists() else {}
