"""The kinds of model that `predict` runs. Each has all that differs between them."""
