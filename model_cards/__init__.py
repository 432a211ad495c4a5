"""Cards for checkpoints and prepared data, and their upload. Internal: users go through `dacbert push`."""
