"""What is done with a trained model: `predict`, `embed` and `export`."""
