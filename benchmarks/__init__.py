"""`pytest benchmarks` times each stage; `python -m benchmarks` compares with other optimizers."""
