"""Sweeping λ on validation images and scoring solvers on test images."""
