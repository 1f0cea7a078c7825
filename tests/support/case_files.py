"""Reading a case: a model in ONNX's text syntax under comment lines with its inputs and limits."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
from harness import parse

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*/*.onnxtxt"))


def read_case(path):
    """The model, its sets of inputs, and all headers such as `max-ops`."""
    text = path.read_text()
    headers = {key: json.loads(value) for key, value in re.findall(r"^# ([a-z-]+): ([\[{\d].*)$", text, re.M)}
    model, random = parse(text), np.random.default_rng(0)
    types = {
        each.name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
        for each in model.graph.input
    }

    def array(name, spec):
        return np.array(
            spec["value"] if "value" in spec else random.standard_normal(spec["shape"]), types[name]
        )

    feeds = [{name: array(name, spec) for name, spec in specs.items()} for specs in headers["feeds"]]
    return model, feeds, headers
