"""A whole pass: onnxlathe IN OUT --plugin examples/pass_plugin.py"""

from collections import Counter

import onnxlathe


@onnxlathe.module_pass(exact=True)
def name_nodes(module):
    """Give each node without a name one such as Conv_1, for profilers to show."""
    counts = Counter()
    for op in module.walk():
        counts[op.op_type] += 1
        op.name = op.name or f"{op.op_type}_{counts[op.op_type]}"
