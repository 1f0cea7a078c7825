import functools
import os
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from harness import op_types, parse
from layer_models import model as layers

import onnxlathe
from onnxlathe import emit
from onnxlathe.debug import reduce


def having(*kinds):
    def fails(module):
        onnx.checker.check_model(model := emit(module), full_check=True)
        return set(kinds) <= set(op_types(model))

    return fails


def reduced(model, fails, **more):
    return emit(reduce(model, fails, **more))


def chain(count=200):
    body = " ".join(f"v{at + 1} = {'Erf' if at == count * 2 // 3 else 'Sin'}(v{at})" for at in range(count))
    return parse(f"g (float[n] v0) => (float[n] v{count}) {{ {body} }}")


def test_a_long_chain_takes_few_steps():
    asked, module = [], onnxlathe.lower(chain())
    assert op_types(reduced(module, lambda tried: asked.append(tried) or having("Erf")(tried))) == ["Erf"]
    assert len(asked) < 25 and emit(module) == chain()


def test_ops_between_the_culprits_are_bypassed():
    model = parse("""g (float[2] x, float[2] z) => (float[2] y, float[2] w) <float k = {2}> {
        a = Erf(x) b = Mul(a, k) c = Add(z, b) y = Tanh(c) w = Neg(z) }""")

    def is_reached(module):
        tanh = next((op for op in module.walk() if op.kind == "Tanh"), None)
        return tanh is not None and "Erf" in str(onnxlathe.optimize(module, outputs=tanh.result.name).graph)

    result = reduced(model, is_reached)
    assert op_types(result) == ["Erf", "Tanh"]
    assert (len(result.graph.input), len(result.graph.output), len(result.graph.initializer)) == (1, 1, 0)


BRANCHES = """g (float[2] x, bool c) => (float[2] y) { s = Sin(x) y = If(c) <
    then_branch = t () => (float[2] p) { a = Cos(s) p = Erf(a) },
    else_branch = e () => (float[2] q) { q = Neg(x) }> }"""


def test_a_branch_stands_in_for_its_if():
    assert op_types(reduced(parse(BRANCHES), having("Erf"))) == ["Erf"]
    assert op_types(reduced(parse(BRANCHES), having("Sin", "Erf"))) == ["Sin", "Erf"]


def test_a_branch_that_must_stay_is_reduced_too():
    assert set(op_types(reduced(parse(BRANCHES), having("If", "Erf")))) <= {"If", "Erf", "Identity"}


def test_the_ops_of_a_function_are_found():
    module = onnxlathe.lower(chain(6))
    module.outline(module.graph.ops[1:], "my::F")
    result = reduced(module, having("Erf"))
    assert op_types(result) == ["Erf"] and not result.functions


def test_weights_shrink_and_stay_weights():
    source = layers("x[1,96,4,4]", "r = Relu(x); y = Conv(r, W[128,96,3,3], W[128])")
    result = reduced(source, lambda m: having("Conv")(m) and m.graph.ops[-1].operand(1).is_constant)
    assert op_types(result) == ["Conv"] and result.ByteSize() < 1500


def test_a_weight_whose_size_matters_becomes_an_input():
    source = layers("x[1,96]", "y = MatMul(x, W[96,96])")
    result = reduced(source, lambda m: any(op.operand(1).shape == (96, 96) for op in m.walk()))
    assert len(result.graph.input) == 2 and not result.graph.initializer


def tool(tmp_path, code):
    (tmp_path / "tool.py").write_text(
        f"import os, sys, time\ndata = open(sys.argv[1], 'rb').read()\n{code}\n"
    )
    return shlex.join([sys.executable, "-S", str(tmp_path / "tool.py")]) + " {}"


def test_match_keeps_the_failure_the_same(tmp_path):
    line = tool(tmp_path, "sys.exit('no Erf here' if b'Erf' in data else 'something else')")
    assert op_types(reduced(chain(6), line, match="no Erf")) == ["Erf"]
    with pytest.raises(onnxlathe.OptionError, match="without saying 'other words'"):
        reduce(chain(6), line, match="other words")


@pytest.mark.parametrize("action", ["os.abort()", "time.sleep(60)"])
def test_a_crash_or_a_timeout_is_a_failure(tmp_path, action):
    assert op_types(reduced(chain(3), tool(tmp_path, f"b'Erf' in data and {action}"), timeout=0.7)) == ["Erf"]


def test_a_command_that_passes_is_reported(cli):
    done = cli("reduce model.onnx --command 'exit 0 {}'", status=1)
    assert "nothing to reduce" in done.err and not os.path.exists("model.reduced.onnx")


def test_the_values_that_reach_the_new_inputs_are_written(cli, tmp_path):
    onnx.save(chain(3), "chain.onnx")
    np.savez("data.npz", v0=(x := np.float32([0.5, 2])))
    line = shlex.quote(tool(tmp_path, "sys.exit(b'Erf' in data)"))
    assert (
        "3 ops to 1: Erf" in cli(f"reduce chain.onnx --command {line} --test-data data.npz -o small.onnx").out
    )
    assert np.allclose(np.load("small.npz")["v2"], np.sin(np.sin(x)))


def test_the_source_is_never_replaced(cli):
    assert "would replace" in cli("reduce model.onnx --command 'exit 1 {}' -o model.onnx", status=1).err


@pytest.mark.skipif(os.name == "nt", reason="it sends a signal")
def test_the_best_model_survives_an_interrupt(tmp_path):
    onnx.save(chain(), tmp_path / "chain.onnx")
    code = "if data.count(b'Sin') < 60: open('waiting', 'w'); time.sleep(60)\nsys.exit(b'Erf' in data)"
    words = [sys.executable, "-m", "onnxlathe", "reduce", "chain.onnx", "--command", tool(tmp_path, code)]
    # A job in the background of a shell ignores the signal, and its children inherit that.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.DEVNULL, preexec_fn=heed) as process:
        while not (tmp_path / "waiting").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert len(onnx.load(tmp_path / "chain.reduced.onnx").graph.node) == 100
