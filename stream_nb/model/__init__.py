"""The statistics, the compiled kernels, the river classifier and the model file."""
