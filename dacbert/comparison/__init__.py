"""Arms that share data, vocabulary and budget, compared over seeds."""
