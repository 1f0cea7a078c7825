"""Forms that suit the kernels of a runtime on some processors. `--tune` finds out on which."""
