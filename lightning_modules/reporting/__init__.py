"""CSV files, the HTML report, and Weights & Biases."""
