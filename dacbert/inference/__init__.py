"""`predict` and `embed`: a model over a stream of rows, whose results keep the order of the input."""
