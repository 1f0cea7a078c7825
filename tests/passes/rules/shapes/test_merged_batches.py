import pytest
from harness import check

RULE = "transpose_of_merged_batches"


def model(order="0,1,3,2", merged="2,3", x="b,2,m,4"):
    return f"""g (float[{x}] x) => (float[?,?,?,?] y)
        <int64[1] any = {{-1}}, int64[4] order = {{{order}}}, int64[2] merged = {{{merged}}}> {{
        sizes = Shape(x) last = Gather(sizes, merged) flat = Concat<axis=0>(any, last)
        back = Gather(sizes, order)
        r = Reshape(x, flat) t = Transpose<perm=[0,2,1]>(r) y = Reshape(t, back) }}"""


def test_it_is_one_transpose():
    check(model(), "Transpose", fires=RULE)


@pytest.mark.parametrize("change", [{"order": "1,0,3,2"}, {"merged": "3,2"}, {"x": "b,h,m,4"}])
def test_other_targets_stay(change):
    check(model(**change), stays=RULE)
