"""The facts that are copied from onnx and protobuf, against their source."""

import sys

import onnx
import pytest

from onnxlathe.frontend import messages
from onnxlathe.ir.graph.module import ir_version_for
from onnxlathe.ir.graph.op import NEWEST_OPSET
from onnxlathe.ir.wire import fields

TOP = list(onnx.ModelProto.DESCRIPTOR.file.message_types_by_name.values())
MESSAGES = {
    each.full_name.removeprefix("onnx.").replace("Proto", "").replace(".", ""): each
    for each in [*TOP, *(inner for outer in TOP for inner in outer.nested_types)]
}


@pytest.mark.parametrize("name", [name for name, each in vars(fields).items() if isinstance(each, type)])
def test_field_numbers(name):
    ours = {field: number for field, number in vars(getattr(fields, name)).items() if field.isupper()}
    assert ours and ours == {field: MESSAGES[name].fields_by_name[field.lower()].number for field in ours}


def test_what_is_written_under_another_name():
    assert fields.EXTERNAL == onnx.TensorProto.EXTERNAL
    sparse = MESSAGES["TypeSparseTensor"].fields_by_name
    assert sparse["elem_type"].number == fields.TypeTensor.ELEM_TYPE
    assert sparse["shape"].number == fields.TypeTensor.SHAPE


def test_the_ir_version_of_each_opset():
    releases = [(opset, ir) for _, ir, opset, *_ in onnx.helper.VERSION_TABLE]
    for opset in range(1, min(NEWEST_OPSET, max(releases)[0]) + 1):
        assert ir_version_for(opset) == min(ir for newest, ir in releases if newest >= opset), opset


@pytest.mark.parametrize("stand_in", [None, object()])
def test_protobuf_without_its_internal_module(monkeypatch, stand_in):
    monkeypatch.setitem(sys.modules, "google.protobuf.internal.api_implementation", stand_in)
    assert not messages._is_upb()
