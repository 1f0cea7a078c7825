"""The `work` pass. The review accepts a rewrite of it only if the cost provably falls."""
