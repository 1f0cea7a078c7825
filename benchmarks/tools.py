"""Running an optimizer from file to file, as a process of its own."""

import subprocess
import sys
import time

OURS, EXACT, OPSET_23 = "onnxlathe", "exact", "opset 23"
PEERS = ("onnxslim", "onnxsim", "onnxscript")
TIMEOUT = 180

_OURS = "import onnxlathe as t; t.save(t.optimize(t.load(source){}), result)"
_SAVE = "onnx.save(m, result, save_as_external_data=external, location='result.data')"
# Each tool has its default settings, and keeps the weights outside the file if the source does.
PROGRAMS = {
    OURS: _OURS.format(""),
    "onnxslim": "import onnxslim; onnxslim.slim(source, result, save_as_external_data=external)",
    "onnxsim": f"import onnx, onnxsim; m, _ = onnxsim.simplify(source); {_SAVE}",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o; m = ir.load(source); o.optimize(m);"
    "ir.save(m, result, external_data='result.data' if external else None)",
    EXACT: _OURS.format(", exact=True"),
    OPSET_23: _OURS.format(", target_opset=23"),
}
# A child's ru_maxrss starts at the size of its parent, so the child reports its own peak.
# PyTorch is hidden, since onnxsim imports it where it is installed, and would be charged for that.
_PROCESS = """import sys
sys.modules['torch'] = None
source, result, external = sys.argv[1], sys.argv[2], sys.argv[3] == 'True'
{}
print('\\n', *[line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')])
"""


def run_tool(tool, source, result):
    """The seconds and peak MiB of the whole process, imports included. Raises if it fails."""
    external = any(source.parent.glob("*.data"))
    command = [sys.executable, "-c", _PROCESS.format(PROGRAMS[tool]), source, result, str(external)]
    start = time.perf_counter()
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, cwd=result.parent)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"not done after {TIMEOUT} s") from None
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1])
    return seconds, int(done.stdout.split()[-1]) / 1024
