"""How parsing, partitioning and planning grow: `python -m benchmarks.toolkit`.

Each figure is the time at 50,000 ops as a multiple of that at 5,000, so 10 is linear.
"""

import gc
import time

import onnxlathe
from onnxlathe import ir
from onnxlathe.ir import analysis

SIZES = (5_000, 50_000)


def text_of(shape, count):
    """A `chain` has skip connections. In a `wide` graph, half of all values are held at once."""
    lines = ["lir 1, IR 10, opset 18", "graph g(%v0: f32[2, 16]) {"]
    for at in range(1, count + 1):
        skip = max(at - 5, 0) if shape == "chain" else max(at - count // 2, 0)
        operands = f"Add(%v{at - 1}, %v{skip})" if at % 16 else f"Sin(%v{at - 1})"
        lines.append(f"  %v{at} = {operands} : f32[2, 16]")
    return "\n".join([*lines, f"  return %v{count}", "}"])


def jobs(shape, count):
    module = ir.parse(text := text_of(shape, count))
    return {
        "parse": lambda: ir.parse(text).graph.ops,
        "partition": lambda: onnxlathe.partition(module, lambda op: op.kind),
        "plan_memory": lambda: analysis.plan_memory(module).offsets,
    }


def seconds(job):
    gc.collect()
    start = time.process_time()
    job()
    return time.process_time() - start


def main():
    for shape in ("chain", "wide"):
        small, large = (
            {name: min(seconds(job) for _ in range(2)) for name, job in jobs(shape, n).items()} for n in SIZES
        )
        for name in small:
            print(f"{name} {shape}: {small[name]:7.3f} s{large[name]:7.2f} s{large[name] / small[name]:6.1f}")


if __name__ == "__main__":
    main()
