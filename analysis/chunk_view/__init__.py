"""A text's chunks, and what each submodel attends to. The rule is in `modeling_dacbert.chunk_rules_dacbert`."""
