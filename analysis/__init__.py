"""What a trained model has learned. Internal: users go through the `dacbert` package."""
