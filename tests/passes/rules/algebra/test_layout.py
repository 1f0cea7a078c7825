import pytest
from harness import check, in_branch, typed


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Unsqueeze(x, [1]) s = Sin(a) c = Cos(s) y = Squeeze(c, [1])", "Sin Cos"),
        ("a = Unsqueeze(x, [1]) s = Sin(a) y = Flatten(s)", "Reshape Sin"),
    ],
)
def test_fires(body, left):
    check(typed(body), left, fires="reshape_across_unary")


@pytest.mark.parametrize(
    "body",
    [
        "a = Unsqueeze(x, [1]) s = Softmax(a) y = Squeeze(s, [1])",
        "a = Unsqueeze(x, [1]) s = Sin(a) q = Squeeze(s, [1]) m = ReduceMax(s) y = Sub(q, m)",
        "u = Squeeze(x) a = Unsqueeze(u, [0]) s = Sin(a) y = Unsqueeze(s, [0])",
        "a = Unsqueeze(x, [1]) s = Sin(a) f = Flatten(s) m = ReduceMax(a) y = Sub(f, m)",
        "u = Unsqueeze(x, [1]) a = Sin(u)" + in_branch("p = Squeeze(a, [1])"),
    ],
)
def test_stays(body):
    check(typed(body), stays="reshape_across_unary")
