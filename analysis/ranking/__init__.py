"""Ordering sentences by the predicted complexity of their trees."""
