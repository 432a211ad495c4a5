"""A sweep's tables, charts and predictions."""
