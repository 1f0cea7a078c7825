"""Text as people write it, and text that is wrong."""

import random
import re
from pathlib import Path

import pytest

import onnxlathe
from onnxlathe import ModelError, emit, ir, load

STORED = Path(__file__).with_name("version1")
TEXT = (STORED / "inferred.lir").read_text()


def graph(body, params="%x: f32[2]"):
    return f"lir 1, IR 10, opset 18\ngraph g({params}) {{\n{body}\n}}\n"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"# a comment\r{text}".replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("# mine\n\n" + text.replace("\n", "  # note\n\n")).encode(),
        lambda text: text.replace(" ", "\t\u00a0").encode(),
        lambda text: re.sub(r" *([,=:(){}]) *", r"\1", text).encode(),
        lambda text: re.sub(r"([,=(){}\[\]])", r" \1 ", text).replace("\n", " ").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, saved):
    (tmp_path / "m.lir").write_bytes(saved(TEXT))
    assert str(load(tmp_path / "m.lir")) == str(ir.parse(TEXT))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: expected a first line"),
        ("lir 2, IR 10", "line 1, column 5: .*version 2.*upgrade"),
        (graph("%y = Relu(%z) return %y"), "line 3, column 11: %z is not defined"),
        (graph("%x = Relu(%x) return %x"), "line 3, column 1: %x is defined twice"),
        (graph("%y = Relu(%x return %y"), "column 14: expected ',' or '\\)'"),
        (graph("%y = Relu(%x)"), "line 4, column 1: expected an op or 'return'"),
        (graph("return f32[2]{1}"), "2 elements, but 1 are given"),
        (graph("return u8{256}"), "from 0 to 255"),
        (graph("return f16{1e6}"), "does not fit f16"),
        (graph('return f32{1} as "open'), "does not end"),
        (graph("%y = Elu(%x, alpha=1, alpha=2) return %y"), "given twice"),
        (graph("%y = Elu(%x, alpha=1e60) return %y"), "does not fit f32"),
        (graph('%y = my::Op(%x, a=[1, "b"]) return %y'), "one kind"),
        (graph("%y = my::Op(%x, a=[]) return %y"), "as ints"),
        (graph("%y = my::Op(%x, a=<100 ints>) return %y"), "abridged"),
        (graph("%y = Relu(%x) !1 return %y"), "no note !1"),
        (graph("return %x", "%x: f33[2]"), "expected a type"),
        (graph("return %x", "%x: f32[-1]"), "negative"),
        (graph("return %x") + "more", "line 5, column 1: expected a function"),
        (graph("return %x") + "function d::F(%a: ?) { %b = d::F(%a) return %b }", "recursive"),
    ],
)
def test_a_mistake_gives_its_line_and_column(text, message):
    with pytest.raises(ModelError, match=message):
        ir.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        graph("%y = If(%x) then_branch() { " * 5000),
        graph("return %x", "%x: " + "sequence<" * 50000),
        graph("return %x", "%x: f32[" + "(" * 50000),
        graph("return i64{" + "9" * 100000 + "}"),
        graph("return f32[1000000000, 1000000000]{1}"),
        graph("return %x", "%x: f32[" + "n*" * 5000 + "n]"),
        graph("return %x", "%x: f32[" + "99999*" * 5000 + "1]"),
        graph("return %x as " + '"\\' * 50000),
    ],
    ids=["regions", "types", "parentheses", "digits", "shape", "degree", "product", "strings"],
)
def test_deep_nesting_and_huge_literals_are_refused(text):
    with pytest.raises(ModelError, match="line"):
        ir.parse(text)


def test_stale_types_do_not_reach_the_model():
    text = graph("%a = Relu(%x) : i64[7]\n%y = Neg(%a) : f32[2]\nreturn %y")
    assert not emit(ir.parse(text)).graph.value_info
    assert onnxlathe.infer(ir.parse(text)).value("a").shape == (2,)


def test_an_edited_type_outweighs_its_note():
    text = (STORED / "everything.lir").read_text().replace('%x: f32["a + b"', "%x: f32[7")
    assert emit(ir.parse(text)).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 7


def mutations(seed, count):
    draw = random.Random(seed)
    texts = [re.findall(r'"[^"\n]*"|\w+|\s+|.', path.read_text()) for path in sorted(STORED.glob("*.lir"))]
    odd = [
        "0",
        "-",
        "9" * 30,
        "1e999",
        "nan",
        '"',
        "\\",
        "\0",
        "\ud800",
        "//",
        "?",
        "!",
        "@",
        "_",
        "%",
        "as",
        "...",
    ]
    for _ in range(count):
        words = list(draw.choice(texts))
        for _ in range(draw.choice([1, 1, 2, 5])):
            at, other = draw.randrange(len(words)), draw.choice(draw.choice([words, odd]))
            words[at : at + draw.choice([0, 1, 1, 3])] = [other] * draw.randrange(2)
        yield "".join(words[: draw.choice([None] * 20 + [at])])


def test_only_a_model_error_comes_out_of_mutated_text():
    accepted = 0
    for text in mutations(0, 1500):
        try:
            module = ir.parse(text)
        except ModelError as failure:
            assert re.match(r"line \d+, column \d+: ", str(failure))
            continue
        ir.verify(module)
        accepted += bool(str(module))
    assert 50 < accepted < 1200
