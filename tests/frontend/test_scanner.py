"""The scanner and protobuf's parser must agree on every file, valid or not."""

import functools

import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from sample_files import messages, weight, weighted, weights_everywhere

import onnxlathe
from onnxlathe.frontend import loader
from onnxlathe.frontend.scanner import Scanner
from onnxlathe.ir import verify
from onnxlathe.ir.tensors.storage import FileSpan
from onnxlathe.ir.wire import codec, fields

SETTINGS = settings(
    max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def sample():
    source = weights_everywhere(width=4)
    for name, dtype in [("f", TensorProto.FLOAT), ("d", TensorProto.DOUBLE), ("i", TensorProto.INT64)]:
        source.graph.initializer.append(helper.make_tensor(name, dtype, [12], range(12)))
    indices = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight("", 0, 4)).argsort())
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(weight("p", 0, 4), indices, [9]))
    source.functions[0].attribute_proto.append(helper.make_attribute("t", [weight("", 1, 4)] * 2))
    return source.SerializeToString()


SAMPLE = sample()


@pytest.fixture
def agree(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_READ_WHOLE", 0)
    monkeypatch.setattr(loader, "Scanner", functools.partial(Scanner, threshold=8))

    def outcome(read):
        try:
            module = read()
        except (onnxlathe.Error, DecodeError):
            return None
        verify(module)
        assert str(module)
        return onnxlathe.emit(module).SerializeToString()

    def check(data):
        (tmp_path / "m.onnx").write_bytes(data)
        want = outcome(lambda: onnxlathe.lower(onnx.ModelProto.FromString(data)))
        assert outcome(lambda: onnxlathe.load(tmp_path / "m.onnx", external_data=False)) == want
        return want

    return check


def rewritten(data, descriptor, change):
    """The message with `change` applied to the list of (number, bytes) of each message's fields."""
    fields, at = [], 0
    while at < len(data):
        number, _, start, end = codec.read_field(data, at)
        inner = descriptor.fields_by_number[number].message_type
        body = (
            data[at:end]
            if inner is None
            else codec.bytes_field(number, rewritten(data[start:end], inner, change))
        )
        fields.append((number, body))
        at = end
    return b"".join(body for _, body in change(fields))


def test_valid(agree):
    assert agree(SAMPLE) == SAMPLE


@SETTINGS
@given(random=st.randoms(use_true_random=True))
def test_reordered(agree, random):
    def reorder(fields):
        numbers = random.sample([number for number, _ in fields], len(fields))
        queues = {number: iter([field for field in fields if field[0] == number]) for number in numbers}
        return [next(queues[number]) for number in numbers]

    assert agree(rewritten(SAMPLE, onnx.ModelProto.DESCRIPTOR, reorder)) == SAMPLE


@SETTINGS
@given(random=st.randoms(use_true_random=True))
def test_fields_repeated_dropped_or_renumbered(agree, random):
    def disturb(fields):
        if fields and random.random() < 0.015:
            number, body = chosen = random.choice(fields)
            renumbered = number, bytes([random.randrange(1, 16) << 3 | body[0] & 7]) + body[1:]
            fields.remove(chosen)
            fields += random.choice([[], [chosen, chosen], [renumbered] if number < 16 else []])
        return fields

    agree(rewritten(SAMPLE, onnx.ModelProto.DESCRIPTOR, disturb))


@SETTINGS
@given(end=st.integers(0, len(SAMPLE)))
def test_cut(agree, end):
    agree(SAMPLE[:end])


@SETTINGS
@given(st.lists(st.tuples(st.integers(0, len(SAMPLE) - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_mutated(agree, changes):
    data = bytearray(SAMPLE)
    for at, byte in changes:
        data[at] = byte
    agree(bytes(data))


FLOATS = codec.bytes_field(fields.Tensor.FLOAT_DATA, bytes(range(16)))
RAW = codec.bytes_field(fields.Tensor.RAW_DATA, bytes(range(32)))


@pytest.mark.parametrize(
    "payload",
    [FLOATS + FLOATS, RAW + RAW, RAW + FLOATS, FLOATS + b"\x25abcd" * 4, RAW + b"\xa3\x06\xa4\x06"],
    ids=["two pieces", "raw twice", "raw and typed", "packed and not", "a group"],
)
def test_unusual_payloads(agree, payload):
    tensor = TensorProto(name="odd", data_type=1, dims=[8]).SerializeToString() + payload
    assert agree(SAMPLE + codec.bytes_field(7, codec.bytes_field(5, tensor)))


# Field 100 as a group, which holds a group, and a field that has the number of float_data.
GROUP = b"\xa3\x06" + b"\x0b\x08\x01\x0c" + FLOATS + b"\xa4\x06"


def test_a_group_is_one_field():
    assert codec.read_field(GROUP + RAW, 0) == (100, codec.GROUP, 2, len(GROUP))
    with pytest.raises(IndexError):
        codec.read_field(GROUP[:-2], 0)


@pytest.mark.parametrize("size", [0, 1])
def test_an_unknown_group_in_every_message(agree, size):
    source = onnx.ModelProto.FromString(SAMPLE)
    source.graph.initializer.append(helper.make_tensor("listed", 1, [size], [2] * size))
    for message in list(messages(source)):
        message.MergeFromString(GROUP)
    assert onnx.ModelProto.FromString(agree(source.SerializeToString())) == source


def test_a_model_with_groups_is_streamed_and_optimized(tmp_path):
    source = weighted(2, width=200_000)
    for message in list(messages(source)):
        message.MergeFromString(GROUP)
    onnx.save(source, tmp_path / "m.onnx")
    module = onnxlathe.load(tmp_path / "m.onnx")
    assert [type(tensor.storage) for tensor in module.graph.initializers.values()] == [FileSpan] * 2
    result = onnxlathe.emit(onnxlathe.optimize(module, target_opset=21))
    assert result.opset_import[0].version == 21
    assert result.SerializeToString().endswith(GROUP)


def test_long_lists_are_not_stepped_through(tmp_path, monkeypatch):
    count, steps, read_field = 200_000, [], codec.read_field
    lists = {"floats": [0.5] * count, "ints": [7] * count, "strings": [b"a", b"\xff"] * count}
    source = weighted(1)
    source.graph.node.append(helper.make_node("Forest", [], ["f"], domain="local", **lists))
    source.graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [count], [b"w"] * count))
    onnx.save(source, tmp_path / "m.onnx")
    monkeypatch.setattr(codec, "read_field", lambda data, at: steps.append(at) or read_field(data, at))
    module = onnxlathe.load(tmp_path / "m.onnx")
    assert len(steps) < 100
    values = [each.value for each in module.value("f").producer.attributes.values()]
    assert values == [(0.5,) * count, (7,) * count, ("a", "\udcff") * count]
    assert onnxlathe.emit(module) == source


def test_large_weights_stay_in_the_file(tmp_path):
    source = weighted(2, width=200_000)
    source.graph.initializer.append(helper.make_tensor("typed", 1, [2000], range(2000)))
    onnx.save(source, tmp_path / "m.onnx")
    module = onnxlathe.load(tmp_path / "m.onnx")
    assert [type(tensor.storage) for tensor in module.graph.initializers.values()] == [FileSpan] * 3
    assert onnxlathe.emit(module) == source
