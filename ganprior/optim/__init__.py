"""Row-wise optimisers, and the one loop that drives them."""
