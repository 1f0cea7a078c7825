import onnx
from harness import op_types, parse

from onnxlathe.debug.search.reduction import reduce


def having(*kinds):
    def fails(model):
        onnx.checker.check_model(model, full_check=True)
        return set(kinds) <= set(op_types(model))

    return fails


def test_a_long_chain_takes_few_steps():
    body = " ".join(f"v{at + 1} = {'Erf' if at == 137 else 'Sin'}(v{at})" for at in range(200))
    asked = []
    model = parse(f"g (float[n] v0) => (float[n] v200) {{ {body} }}")
    reduced = reduce(model, lambda candidate: asked.append(candidate) or having("Erf")(candidate))
    assert op_types(reduced) == ["Erf"] and len(asked) < 40
    assert len(model.graph.node) == 200


def test_ops_between_the_culprits_are_bypassed():
    model = parse("""g (float[2] x, float[2] z) => (float[2] y, float[2] w) <float k = {2}> {
        a = Erf(x) b = Mul(a, k) c = Add(z, b) y = Tanh(c) w = Neg(z) }""")
    reduced = reduce(model, lambda model: having("Erf", "Tanh")(model) and len(model.graph.output) < 3)
    assert op_types(reduced) == ["Erf", "Tanh"]
    assert (len(reduced.graph.input), len(reduced.graph.output), len(reduced.graph.initializer)) == (1, 1, 0)


BRANCHES = """g (float[2] x, bool c) => (float[2] y) { s = Sin(x) y = If(c) <
    then_branch = t () => (float[2] p) { a = Cos(s) p = Erf(a) },
    else_branch = e () => (float[2] q) { q = Neg(x) }> }"""


def test_a_branch_stands_in_for_its_if():
    assert op_types(reduce(parse(BRANCHES), having("Erf"))) == ["Erf"]


def test_a_branch_that_must_stay_is_reduced_too():
    assert op_types(reduce(parse(BRANCHES), having("If", "Erf"))) == ["If", "Erf", "Neg"]


def test_a_weight_becomes_an_input():
    model = parse("g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    assert [info.name for info in reduce(model, having("Mul")).graph.input] == ["x", "w"]
