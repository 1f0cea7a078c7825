"""Fitting a model to a target, as a user's program does."""

import json

import onnx
import pytest

import onnxlathe
from onnxlathe.testing import check, op_types

ATTENTION = (
    "t = Transpose<perm = [0,1,3,2]>(x)  s = MatMul(x, t)  p = Softmax<axis = -1>(s)  y = MatMul(p, x)"
)


def model(body, opset=17, outputs="float[1,2,4,4] y"):
    text = f'<ir_version: 8, opset_import: ["": {opset}]> g (float[1,2,4,4] x) => ({outputs}) {{ {body} }}'
    return onnx.parser.parse_model(text)


def opset_of(result):
    return result.opset_import[0].version


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "npu.json").write_bytes(text.encode(encoding))
        return tmp_path / "npu.json"

    return save


def test_onnxruntime_gets_attention():
    assert opset_of(check(model(ATTENTION), target="onnxruntime", expect="Attention")) == 23


@pytest.mark.parametrize(
    ("body", "options", "opset"),
    [
        ("y = RandomNormalLike(x)", {}, 17),
        (ATTENTION, {"exact": True}, 17),
        (ATTENTION, {"target_opset": 13}, 13),
    ],
)
def test_the_preferred_opset_gives_way(body, options, opset):
    assert opset_of(onnxlathe.optimize(model(body), target="onnxruntime", **options)) == opset


def test_a_model_that_cannot_be_raised_keeps_its_opset():
    source = model("i = Cast<to = 7>(x)  e = Erf(i)  y = Cast<to = 1>(e)", 11)
    assert opset_of(onnxlathe.optimize(source, target="onnxruntime")) == 11


@pytest.mark.parametrize(("source", "result"), [(11, 13), (14, 14), (18, 15)])
def test_the_nearest_opset_is_chosen(saved, source, result):
    target = saved('{"opsets": {"min": 13, "max": 15}}')
    assert opset_of(check(model("y = Relu(x)", source), target=target)) == result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_avoided_operators_add_up(saved, encoding):
    target = saved('{\r\n"avoid": {"Relu": "zu groß"}\r\n}\r\n', encoding)
    result = check(model("r = Relu(x)  y = Softsign(r)"), target=str(target), avoid_ops="Softsign")
    assert not {"Relu", "Softsign"} & set(op_types(result))


def test_the_users_choice_of_rules_wins(saved):
    source = model("s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", 18)
    check(source, target=saved('{"enable": ["mish"]}'), expect="Mish")
    check(source, target=saved('{"enable": ["mish"]}'), skip="mish", expect="Softplus Tanh Mul")
    check(source, target=saved('{"skip": ["operators"]}'), enable="mish", expect="Mish")


def test_what_cannot_be_replaced_is_named(saved, caplog):
    check(model("y = Sin(x)"), target=saved('{"avoid": {"Sin": "no kernel"}}'), expect="Sin")
    assert "rules out Sin: no kernel" in caplog.text
    module = onnxlathe.lower(model("i = Identity(x)  y = Sin(i)"))
    with pytest.raises(onnxlathe.OptionError, match="rules out Sin"):
        onnxlathe.optimize(module, target=saved('{"forbid": ["Sin"]}'))
    assert op_types(onnxlathe.emit(module)) == ["Identity", "Sin"]


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ("{,}", "line 1, column 2"),
        ('{"skip": [], "skip": []}', '"skip" is given twice'),
        ([], "must be an object"),
        ({"avoids": []}, 'unknown key "avoids"'),
        ({"avoid": "Relu"}, '"avoid" takes a list'),
        ({"forbid": ["relu"]}, "\"forbid\": there is no operator 'relu'"),
        ({"enable": ["nothing"]}, '"enable": unknown pass or rule'),
        ({"opsets": {"max": "13"}}, '"max" takes'),
        ({"opsets": {"min": 17, "max": 13}}, "min <= max"),
    ],
)
def test_a_fault_names_the_file_and_the_key(saved, data, fault):
    with pytest.raises(onnxlathe.OptionError, match=f"npu.json.*{fault}"):
        onnxlathe.optimize(
            model("y = Relu(x)"), target=saved(data if isinstance(data, str) else json.dumps(data))
        )


def test_an_unknown_target_lists_the_shipped_ones():
    with pytest.raises(onnxlathe.OptionError, match="mnn, onnxruntime, opencv, openvino, tract"):
        onnxlathe.optimize(model("y = Relu(x)"), target="tensorrt")


def test_no_output_is_written_as_an_avoided_identity():
    source = model(
        "y = Identity(x)  a = Relu(x)  b = Relu(x)", 17, ", ".join(f"float[1,2,4,4] {n}" for n in "yab")
    )
    assert sorted(op_types(check(source, avoid_ops="Identity"))) == ["Cast", "Cast", "Relu"]
    with pytest.raises(onnxlathe.OptionError, match="output 'y' needs an Identity"):
        onnxlathe.optimize(source, avoid_ops=["Identity", "Cast"])
