import pytest
from harness import check
from layer_models import model


def twice(kinds, axes, keeps=(1, 1), shape="n,3,40,2", dtype="float"):
    first, second = (
        f"Reduce{kind}<keepdims={keep}>" for kind, keep in zip(kinds.split(), keeps, strict=True)
    )
    return model(f"x[{shape}]", f"s = {first}(x, @[{axes[0]}]); y = {second}(s, @[{axes[1]}])", dtype=dtype)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize(("axes", "keep"), [((2, 3), 1), ((1, 1), 0), ((-1, -1), 0)])
def test_reduction_chain(kind, axes, keep):
    dtype = "int32" if kind in ("Max", "Min") else "float"
    check(twice(f"{kind} {kind}", axes, (keep, keep), dtype=dtype), f"Reduce{kind}", fires="reduction_chain")


def test_scattered_axes_of_a_small_block():
    check(twice("Sum Sum", (1, 2), (0, 0), "n,3,4,2"), "ReduceSum")


@pytest.mark.parametrize(
    "source",
    [
        twice("Sum Max", (2, 3)),
        twice("Sum Sum", (2, 2), (0, 1)),
        twice("Sum Sum", (1, 3)),
        twice("Max Max", (1, 3), shape="n,3,4,2", dtype="int32"),
        twice("Max Max", (2, 3)),
        twice("Sum Sum", (0, 1)),
        twice("Mean Mean", (2, 3), dtype="int32"),
        twice("Sum Sum", (2, 3), dtype="float16"),
    ],
)
def test_stays(source):
    check(source, stays="reduction_chain")
