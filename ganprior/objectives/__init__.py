"""Data terms and penalties, and the objectives made of them."""
