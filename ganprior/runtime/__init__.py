"""What every layer builds on: rows, seeds, batching and fast kernels."""
