"""Near misses of the rules in the cleanup pass."""

import pytest
from harness import check
from layer_models import model

QUANTIZED = "q = QuantizeLinear({}, #0.1); d = DequantizeLinear(q, #0.1)"


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("a = Sin(x); b = Sin(x); d = Exp(a); y = Sub(d, b)", "fires"),
        (f"a = Sin(x); b = Sin(x); {QUANTIZED.format('a')}; y = Sub(d, b)", "stays"),
        (f"a = Sin(x); b = Sin(x); {QUANTIZED.format('b')}; y = Sub(d, a)", "stays"),
        ("a = DequantizeLinear(i, P1[]); b = DequantizeLinear(i, P1[]); d = Exp(a); y = Sub(d, b)", "stays"),
    ],
)
def test_duplicates_that_are_paired_with_a_quantizer_stay(body, outcome):
    check(model("x[2,3] uint8 i[2,3]", body), **{outcome: "common_subexpression"})
