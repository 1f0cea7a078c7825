"""Running a module with the kernels of its operators."""
