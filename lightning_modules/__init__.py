"""The pipeline: data, training, evaluation and reports, on PyTorch Lightning."""
