"""The text of small models with If, Loop and Scan, and ways to run rules on them."""

import attrs
import numpy as np
from harness import make_feeds, parse

from onnxlathe.passes.pipeline import USER

CONSTANTS = """bool go = {1}, bool stop = {0}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2},
    int64 back = {-1},
  int64[1] axis = {0}, int64[1] one = {1}, int64[2] sizes = {1,2}"""


def graph(body, outputs="float[3] y"):
    return (
        f"g (float[3] x, float[3] z, float[k,3] q, bool c, int64 n) => ({outputs}) <{CONSTANTS}> {{ {body} }}"
    )


def branch(condition, then, otherwise, result="y", type_="float[3]"):
    return f"""{result} = If({condition}) <then_branch = t () => ({type_} p) {{ {then} }},
                                          else_branch = e () => ({type_} r) {{ {otherwise} }}>"""


def loop(operands, body, results="y", states=("s",), rows=()):
    params = "".join(f", float[3] {name}" for name in states)
    outputs = "".join(f", float[3] {name}2" for name in [*states, *rows])
    return f"""{results} = Loop({operands}) <body = b (int64 i, bool d{params}) => (bool d2{outputs}) {{
        d2 = Identity(d) {body} }}>"""


def scan(operands, body, results, attributes=""):
    return f"""{results} = Scan({operands}) <num_scan_inputs = 1, {attributes}
        body = b (float[3] s, float[3] v) => (float[3] s2, float[3] a, float[3] w) {{ {body} }}>"""


def with_trips(body):
    """Inputs for `graph(body)` in which `n` is 0, 1 and 2."""
    model = parse(graph(body))
    return [make_feeds(model, trial) | {"n": np.array(trial)} for trial in range(3)]


def together(*rules):
    """Options that run just these rules, in one pass, so that each meets what the others have changed."""
    return {"rules": [attrs.evolve(each, name=f"own_{each.name}") for each in rules], "passes": [USER]}
