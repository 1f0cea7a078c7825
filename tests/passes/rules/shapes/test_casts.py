import pytest
from harness import assert_equivalent, check, parse, typed
from layer_models import model

import onnxlathe


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        ("cast_to_same_type", "a = Cast<to = 1>(x) y = Sin(a)", "Sin"),
        ("cast_like_known_type", "y = CastLike(x, i0)", "Cast"),
        ("cast_chain", "a = Cast<to = 11>(x) b = Cast<to = 1>(a) y = Sin(b)", "Sin"),
        ("cast_chain", "b = Less(x, half) a = Cast<to = 7>(b) y = Cast<to = 1>(a)", "Less Cast"),
    ],
)
def test_fires(rule, body, left):
    check(typed(body), left, fires=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("cast_chain", "a = Cast<to = 6>(x) y = Cast<to = 1>(a)"),
        ("cast_chain", "a = Cast<to = 10>(x) y = Cast<to = 1>(a)"),
        ("cast_chain", "i = Cast<to = 6>(x) a = Cast<to = 11>(i) y = Cast<to = 3>(a)"),
        ("cast_chain", "i = Cast<to = 7>(x) k = Mul(i, [300]) a = Cast<to = 3>(k) y = Cast<to = 7>(a)"),
        (
            "cast_chain",
            """i = Cast<to = 7>(x) k = Mul(i, [300]) b = Cast<to = 2>(k) n = Abs(b) a = Cast<to = 3>(n)
               y = Cast<to = 7>(a)""",
        ),
        ("cast_chain", "i = Cast<to = 3>(x) n = Neg(i) a = Cast<to = 2>(n) y = Cast<to = 7>(a)"),
        ("cast_chain", "i = Cast<to = 7>(x) k = Add(i, [16777217]) a = Cast<to = 1>(k) y = Cast<to = 7>(a)"),
        ("cast_chain", "i = Cast<to = 7>(x) k = Mul(i, [3]) a = Cast<to = 9>(k) y = Cast<to = 7>(a)"),
        ("cast_chain", "b = Less(x, half) a = Cast<to = 1>(b) y = Cast<to = 8>(a)"),
        ("cast_chain", "s = Cast<to = 8>(x) a = Cast<to = 7>(s) y = Cast<to = 1>(a)"),
    ],
)
def test_stays(rule, body):
    check(typed(body), stays=rule)


def test_a_cast_to_the_same_8_bit_float_may_saturate():
    body = """k = Constant<value_float = 1e9>() m = Mul(x, k) a = Cast<to = 19, saturate = 0>(m)
        b = Cast<to = 19>(a) y = Cast<to = 1>(b)"""
    check(typed(body, opset=19), stays="cast_to_same_type cast_chain")


@pytest.mark.parametrize(
    ("fill", "to", "fires"), [(3, 6, True), (0.5, 10, True), (1, 9, True), (2.5, 6, False), (0.1, 10, False)]
)
def test_cast_of_fill(fill, to, fires):
    body = f"s = Shape(x); f = ConstantOfShape<value=float[1] {{{fill}}}>(s); y = Cast<to={to}>(f)"
    check(model("x[n,m]", body), **{"fires" if fires else "stays": "cast_of_fill"})


def test_a_rounding_mode_that_the_type_does_not_use():
    source = typed('y = CastLike<round_mode="down">(x, i0)', opset=24)
    check(source, "Cast", fires="cast_like_known_type")
    check(source, "Cast", fires="cast_like_as_cast", avoid_ops="CastLike", skip="cast_like_known_type")


def test_a_fill_whose_data_is_missing_is_not_cast():
    source = parse(
        "g (int64[1] s) => (double[?] y) { c = ConstantOfShape<value = float[1] {1}>(s) y = Cast<to=11>(c) }"
    )
    fill = source.graph.node[0].attribute[0].t
    fill.ClearField("float_data")
    fill.data_location = fill.EXTERNAL
    fill.external_data.add(key="location", value="missing.bin")
    module = onnxlathe.optimize(onnxlathe.lower(source))
    assert [op.op_type for op in module.walk()] == ["ConstantOfShape", "Cast"]


def test_a_cast_to_float16_loses_its_saturate():
    model = """g (float16[3] x, bool[3] m) => (float16[3] y) {
        b = Cast<to=10, saturate=0>(m) s = Sin(x) y = Add(s, b) }"""
    assert_equivalent(source := parse(model, 19), result := onnxlathe.optimize(source))
    assert [attribute.name for attribute in result.graph.node[0].attribute] == ["to"]


@pytest.mark.parametrize("cast", ["to=17, saturate=0", "to=10"])
def test_other_casts_keep_their_attributes(cast):
    model = f"g (float[3] x) => (float[3] y) {{ n = Cast<{cast}>(x) y = Cast<to=1>(n) }}"
    check(model, "Cast Cast", opset=19, stays="unused_saturation")
