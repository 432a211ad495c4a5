"""`dacbert export`: a checkpoint as an ONNX graph, with its tokenizer and config."""
