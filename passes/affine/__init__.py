"""Moving `x * scale + shift` into the constants that can take it."""
