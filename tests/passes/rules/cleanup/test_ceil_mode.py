import pytest
from harness import check

PADDED = "kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1"
# Along the second axis, the last window needs one more element.
MIXED = "kernel_shape=[2,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1"


def pooled(kind, attributes, image="5,5"):
    return f"g (float[n,2,{image}] x) => (float[?,?,?,?] y) {{ y = {kind}<{attributes}>(x) }}"


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("attributes", [PADDED, MIXED])
def test_padding_takes_its_place(kind, attributes):
    check(pooled(kind, attributes), kind, fires="miscounted_ceil_mode")


def test_an_average_that_counts_its_padding_needs_no_more():
    check(
        pooled("AveragePool", f"{PADDED}, count_include_pad=1"), "AveragePool", fires="miscounted_ceil_mode"
    )


@pytest.mark.parametrize(
    ("kind", "attributes", "image"),
    [
        ("MaxPool", "kernel_shape=[2,2], strides=[2,2]", "5,5"),
        ("MaxPool", PADDED, "4,4"),
        ("MaxPool", PADDED, "5,w"),
        ("MaxPool", 'kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER", ceil_mode=1', "5,5"),
        ("AveragePool", f"{MIXED}, count_include_pad=1", "5,5"),
        ("MaxPool", "kernel_shape=[2,2], strides=[2,3], dilations=[1,3], pads=[1,0,1,0], ceil_mode=1", "5,5"),
    ],
)
def test_it_stays(kind, attributes, image):
    check(pooled(kind, attributes, image), stays="miscounted_ceil_mode")
