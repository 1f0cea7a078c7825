"""The `work` pass. The review accepts its rewrites only if they provably lower the cost."""
