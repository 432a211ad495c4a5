"""Text in, prepared data sets out. Internal: users go through `dacbert prepare`."""
