"""A text's chunks, and what each submodel attends to."""
