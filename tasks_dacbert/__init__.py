"""The kinds of task: for each, its rows, head, metric, decoding, export and card text."""
