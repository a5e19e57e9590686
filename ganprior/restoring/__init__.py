"""Damaged images of any size, as problems of the prior's size."""
