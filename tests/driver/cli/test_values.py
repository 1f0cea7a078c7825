"""Option values as people type them, and flags wherever they put them."""

from argparse import ArgumentTypeError

import pytest

from onnxlathe.cli import values
from onnxlathe.cli.arguments import parse

IMAGE = {"x": [1, 3, 224, 224]}
TWO = {"x": [1, 3], "input:0": [2, "n"]}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["x:1,3,224,224"], IMAGE),
        (["x:1x3x224x224"], IMAGE),
        (["x=1X3X224X224"], IMAGE),
        (["x: 1, 3, 224, 224"], IMAGE),
        (["x:1,", "3,", "224,", "224"], IMAGE),
        (["x:[1, 3, 224, 224]"], IMAGE),
        (["x:(1,3,224,224,)"], IMAGE),
        (["x:batch,3,h,w"], {"x": ["batch", 3, "h", "w"]}),
        (["x:batchx3xhxw"], {"x": ["batch", 3, "h", "w"]}),
        (["x:max_x2,3"], {"x": ["max_x2", 3]}),
        (["x:-1,?,None,0"], {"x": [None, None, None, 0]}),
        (["x:"], {"x": []}),
        (["x:1,3", "input:0:2,n"], TWO),
        (["x:1,3 input:0:2,n"], TWO),
        (["x:1,3,input:0:2,n"], TWO),
        (["x:1x3; input:0:2, n"], TWO),
        (["my input:4", "row:idx2"], {"my input": [4], "row": ["idx2"]}),
        (["onnx::Conv_0:1,2"], {"onnx::Conv_0": [1, 2]}),
    ],
)
def test_shapes(words, expected):
    assert values.shapes(words, {"x": 4, "input": 1, "input:0": 2, "my input": 1, "row": 1}) == expected


def test_the_only_input_needs_no_name():
    assert values.shapes(["1x3x224x224"], {"x": 4}) == IMAGE


@pytest.mark.parametrize("text", ["1,3", "x", "x:1,,3", "x:1.5", "x:-2", "x:3a", "x:" + "9" * 30])
def test_a_bad_shape_shows_the_form(text):
    with pytest.raises(ArgumentTypeError, match="x:1,3,224,224"):
        values.shapes([text], {"x": 2, "y": 2})


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("0", 0),
        ("4096", 4096),
        ("4k", 4096),
        ("10MB", 10 << 20),
        ("1.5 GiB", 3 << 29),
        ("1,000", 1000),
        ("1e6", 10**6),
    ],
)
def test_sizes(text, nbytes):
    assert values.size(text) == nbytes


@pytest.mark.parametrize("text", ["", "-1", "MB", "10XB", "1,5MB", "inf", "9" * 400])
def test_a_bad_size_shows_the_form(text):
    with pytest.raises(ArgumentTypeError, match="10MB"):
        values.size(text)


def test_names_are_split_unless_the_model_has_them():
    assert values.names(["a,b", "c, d,", "e f", "x, y"], {"x, y"}) == [*"abcdef", "x, y"]


@pytest.mark.parametrize(
    "line",
    [
        "in.onnx out.onnx --skip a b",
        "--skip a b in.onnx out.onnx",
        "in.onnx --skip a,b out.onnx",
        "--skip a in.onnx --skip=b -o out.onnx",
        "--skip a, b optimize in.onnx --output out.onnx",
        "--skip a b -- in.onnx out.onnx",
    ],
)
def test_flags_go_anywhere(line):
    args = parse(line.split())
    assert (args.input, args.destination, values.names(args.skip)) == ("in.onnx", "out.onnx", ["a", "b"])


def test_a_list_ends_at_a_file_without_extension(folder):
    (folder / "model").touch()
    args = parse("--input-shapes x:1, -1, 3 model out".split())
    assert (args.input, args.destination, args.input_shapes) == ("model", "out", ["x:1,", "-1,", "3"])


def test_a_flag_may_precede_the_command():
    assert parse("--json inspect in.onnx".split()).command == "inspect"


def test_a_unit_after_a_space_is_no_destination():
    args = parse("in.onnx --size-threshold 10 MB --stats".split())
    assert (args.size_threshold, args.destination) == (10 << 20, None)
