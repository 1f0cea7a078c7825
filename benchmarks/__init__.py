"""`pytest benchmarks` times each stage; `python -m benchmarks` compares with other optimizers."""

import sys
from pathlib import Path

# The tests' helpers build the small models and run the other runtimes.
sys.path += [str(Path(__file__).parents[1] / "tests" / folder) for folder in ("support", "consumers")]
