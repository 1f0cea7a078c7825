import pytest
from harness import MAX, check, make_feeds, op_types, typed

RULES = "depth_to_space space_to_depth space_to_depth_of_slices"
CRD, DCR, BLOCKS = "0,1,4,2,5,3", "0,3,4,1,5,2", "0,3,5,1,2,4"
SIZES = """n = Shape<end = 1>(x) h = Shape<start = 2, end = 3>(x) w = Shape<start = 3>(x)
    H = Mul(h, [2]) W = Mul(w, [2]) """


def shuffle(split, perm, join):
    return f"r = Reshape(x, {split}) t = Transpose<perm = [{perm}]>(r) y = Reshape(t, {join})"


@pytest.mark.parametrize(
    ("x", "body", "left"),
    [
        ("n,12,3,5", shuffle("[0,3,2,2,3,5]", CRD, "[0,3,6,10]"), "DepthToSpace"),
        ("n,12,3,5", shuffle("[-1,2,2,3,3,5]", DCR, "[-1,3,6,10]"), "DepthToSpace"),
        ("1,18,2,2", shuffle("[2,3,3,2,2]", "0,3,1,4,2", "[1,2,6,6]"), "DepthToSpace"),
        ("n,4,3,5", shuffle("[0,2,2,3,5]", "0,3,1,4,2", "[0,1,6,10]"), "DepthToSpace"),
        ("n,3,6,10", shuffle("[0,3,3,2,5,2]", BLOCKS, "[0,12,3,5]"), "SpaceToDepth"),
        ("n,1,6,10", shuffle("[0,1,3,2,5,2]", "0,1,3,5,2,4", "[0,4,3,5]"), "SpaceToDepth"),
    ],
)
def test_static_images(x, body, left):
    check(typed(body, f"float[{x}]"), left, exact=True)


@pytest.mark.parametrize("batch", ["n", "all"])
@pytest.mark.parametrize(("channels", "perm"), [("[3,2,2]", CRD), ("[2,2,3]", DCR)])
def test_depth_to_space_of_any_size(batch, channels, perm):
    body = f"all = Neg(k) a = Concat<axis = 0>({batch}, {channels}, h, w) "
    body += f"b = Concat<axis = 0>({batch}, [3], H, W) "
    source = typed(SIZES + "k = Abs([1]) " + body + shuffle("a", perm, "b"), "float[b,12,u,v]")
    check(source, "DepthToSpace")


def test_a_width_of_zero_may_copy_a_size():
    body = SIZES + "a = Concat<axis = 0>(n, [3,2,2], h, w) b = Concat<axis = 0>(n, [3], H, W) "
    body += shuffle("a", CRD, "b").replace("r = Reshape", "r = Reshape<allowzero = 1>")
    check(typed(body, "float[b,12,u,v]"), stays=RULES)


def test_space_to_depth_of_computed_sizes():
    targets = "a = Concat<axis = 0>(n, [3], h, [2], w, [2]) b = Concat<axis = 0>(n, [12], h, w) "
    body = shuffle("a", BLOCKS, "b").replace("Reshape", "Reshape<allowzero = 1>")
    doubled = "e = Tile(x, [1,1,2,2]) " + body.replace("(x,", "(e,")
    check(typed(SIZES + targets + doubled, "float[b,3,u,v]"), "Tile SpaceToDepth")


@pytest.mark.parametrize(("batch", "fires"), [("1", True), ("b", False)])
def test_halved_sides_are_whole_only_in_a_tensor_with_elements(batch, fires):
    body = """e = Pad(x, [0,0,1,1,0,0,1,1]) n = Shape<end = 1>(e) H = Shape<start = 2, end = 3>(e)
        W = Shape<start = 3>(e) h = Div(H, [2]) w = Div(W, [2])
        a = Concat<axis = 0>(n, [3], h, [2], w, [2]) b = Concat<axis = 0>(n, [12], h, w) """
    body += shuffle("a", BLOCKS, "b").replace("(x,", "(e,")
    source = image_model(body, f"float[{batch},3,u,v]")
    result = check(source, feeds=even(source))
    assert ("SpaceToDepth" in op_types(result)) == fires


def image_model(body, x):
    """`typed` would run the model on sides that may be odd."""
    source = typed(body, "float[1,3,4,4]")
    source.graph.input[0].CopyFrom(typed("y = Neg(x)", x).graph.input[0])
    return source


def even(source):
    return [
        make_feeds(source, 0) | make_feeds(typed("y = Neg(x)", x), 0)
        for x in ("float[1,3,4,6]", "float[1,3,2,2]")
    ]


@pytest.mark.parametrize(
    ("x", "body"),
    [
        ("float[n,12,3,5]", shuffle("[0,3,2,2,3,5]", "0,1,4,3,5,2", "[0,3,6,10]")),
        ("float[n,12,3,5]", shuffle("[0,3,2,2,5,3]", CRD, "[0,3,6,10]")),
        ("float[n,12,3,5]", shuffle("[0,3,2,2,3,5]", CRD, "[0,3,10,6]")),
        ("float[n,12,3,5]", shuffle("[0,2,2,3,3,5]", CRD, "[0,2,6,15]")),
        ("float[n,12,15]", shuffle("[0,3,2,2,3,5]", CRD, "[0,3,6,10]")),
        ("int32[n,12,3,5]", shuffle("[0,3,2,2,3,5]", CRD, "[0,3,6,10]")),
        ("float[n,3,6,10]", shuffle("[0,3,3,2,5,2]", "0,1,3,5,2,4", "[0,12,3,5]")),
        ("float[n,3,6,10]", shuffle("[0,3,5,2,3,2]", BLOCKS, "[0,12,5,3]")),
        ("int32[n,3,6,10]", shuffle("[0,3,3,2,5,2]", BLOCKS, "[0,12,3,5]")),
    ],
)
def test_other_movements_stay(x, body):
    check(typed(body, x), stays=RULES)


def test_crd_needs_opset_11():
    check(typed(shuffle("[0,3,2,2,3,5]", CRD, "[0,3,6,10]"), "float[n,12,3,5]", 10), stays=RULES)


def phases(order="00 01 10 11", end=MAX, axes="2,3", axis=1):
    slices = "".join(
        f"s{i}{j} = Slice(x, [{i},{j}], [{end},{MAX}], [{axes}], [2,2]) " for i in (0, 1) for j in (0, 1)
    )
    return f"{slices} y = Concat<axis = {axis}>({', '.join('s' + each for each in order.split())})"


@pytest.mark.parametrize(
    ("order", "left"), [("00 01 10 11", "SpaceToDepth"), ("00 10 01 11", "SpaceToDepth Gather")]
)
def test_slices_of_every_phase(order, left):
    check(typed(phases(order), "float[b,3,4,6]"), left, exact=True)


def test_slices_stay_where_the_sides_may_be_odd():
    """onnxruntime joins empty parts whatever their sizes, but SpaceToDepth refuses odd sides."""
    source = image_model(phases(), "float[b,3,u,v]")
    check(source, stays=RULES, feeds=even(source))


def test_phases_in_two_slices_each():
    rows = "".join(f"r{i} = Slice(x, [{i}], [{MAX}], [2], [2]) " for i in (0, 1))
    parts = "".join(f"s{i}{j} = Slice(r{i}, [{j}], [6], [3], [2]) " for i in (0, 1) for j in (0, 1))
    check(typed(rows + parts + "y = Concat<axis = 1>(s00, s01, s10, s11)", "float[n,3,4,6]"), "SpaceToDepth")


@pytest.mark.parametrize(
    "body",
    [
        phases("00 01 10 00"),
        phases("00 01 10"),
        phases(end=2),
        phases(axes="1,3"),
        phases(axis=2),
        "e = Neg(x) " + phases().replace("s11 = Slice(x", "s11 = Slice(e"),
        phases().replace("y =", "c =") + "e = Neg(c) y = Concat<axis = 1>(e, s00)",
    ],
)
def test_other_slices_stay(body):
    check(typed(body, "float[n,4,4,6]"), stays=RULES)
