"""Photographs of any size, cut into square tiles at their own resolution."""
