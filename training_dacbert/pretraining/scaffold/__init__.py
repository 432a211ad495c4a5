"""What only training uses of a model: the head that predicts trees, and the way into a stock encoder."""
