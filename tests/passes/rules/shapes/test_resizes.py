import pytest
from harness import check
from layer_models import model


def resized(shape, factors, attributes="", opset=18, extra="@[0]"):
    empty = "#[], #[]" if opset < 13 else ", "
    body = (
        f"s = Shape(x); m = Mul(s, @[{factors}]); t = Add(m, {extra}); y = Resize{attributes}(x, {empty}, t)"
    )
    return model(f"x[{shape}]", body, opset)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    "attributes",
    ["", '<mode="linear">', '<mode="cubic", coordinate_transformation_mode="align_corners">'],
)
def test_whole_multiples_become_scales(attributes, opset):
    check(resized("n,2,h,w", "1,1,2,3", attributes, opset), "Resize", exact=True)


@pytest.mark.parametrize(
    "source",
    [
        resized("n,2,h,w", "1,1,2,2", extra="@[0,0,1,0]"),
        resized("n,2,w", "1,1,2"),
        resized("1,2,h,w", "1,1,2,3", '<keep_aspect_ratio_policy="not_larger">'),
    ],
)
def test_other_sizes_stay(source):
    check(source, stays="constant_resize_scales")


def test_sizes_of_a_cropped_region_stay():
    crop = 'Resize<coordinate_transformation_mode="tf_crop_and_resize">'
    body = f"s = Shape(x); t = Mul(s, @[1,1,2,2]); y = {crop}(x, #[0,0,0.25,0.25,1,1,0.75,0.75], , t)"
    check(model("x[1,2,h,w]", body), stays="constant_resize_scales", enable=["constant_resize_scales"])
