"""What differs between a CPU, a GPU and a TPU: kernels, precision, and whether to compile."""
