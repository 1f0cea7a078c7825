"""`pytest benchmarks` times each stage; `python -m benchmarks` compares with other optimizers."""

import sys
from pathlib import Path

# The rules are timed on models that the tests' helpers build.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
