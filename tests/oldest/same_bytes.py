"""Require the same results from two environments. `.ci/oldest` runs both commands.

    same_bytes.py record FOLDER    with the tests' dependencies: write models and their results
    same_bytes.py compare FOLDER   with onnxlathe alone: optimize the models again

The models are binary files, since an old onnx cannot parse the text of a new one.
"""

import json
import sys
from pathlib import Path

import onnxlathe
from onnxlathe.passes.interpret import reference

TESTS = Path(__file__).parents[1]
PROGRAMS = 60


def sources():
    """Each model with a name and its options."""
    sys.path += [str(TESTS), str(TESTS / "support")]
    from case_files import CASES, read_case
    from generated.generator import generate

    for path in CASES:
        model, _, headers = read_case(path)
        yield f"{path.parent.name}-{path.stem}", model, headers.get("options") or {}
    for number in range(PROGRAMS):
        case = generate(number)
        yield f"program-{number}", case.model, case.options


def result(path):
    options = json.loads(path.with_suffix(".json").read_text())
    return onnxlathe.emit(onnxlathe.optimize(path, **options))


def record(folder):
    reference.ALLOWED.clear()  # an old onnx must leave these folds, and nothing else
    folder.mkdir(parents=True, exist_ok=True)
    for name, model, options in sources():
        path = folder / f"{name}.onnx"
        path.write_bytes(model.SerializeToString())
        path.with_suffix(".json").write_text(json.dumps(options))
        path.with_suffix(".copy").write_bytes(onnxlathe.emit(onnxlathe.load(path)).SerializeToString())
        path.with_suffix(".result").write_bytes(result(path).SerializeToString())


def faults(path):
    if onnxlathe.emit(onnxlathe.load(path)).SerializeToString() != path.with_suffix(".copy").read_bytes():
        yield "its round trip differs"
    if result(path).SerializeToString() != path.with_suffix(".result").read_bytes():
        yield "its result differs"


def compare(folder):
    paths = sorted(folder.glob("*.onnx"))
    failed = {path.stem: found for path in paths if (found := list(faults(path)))}
    for name, found in failed.items():
        print(f"{name}: {', and '.join(found)}")
    print(f"{len(paths) - len(failed)} passed, {len(failed)} failed")
    sys.exit(bool(failed) or not paths)


if __name__ == "__main__":
    {"record": record, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
