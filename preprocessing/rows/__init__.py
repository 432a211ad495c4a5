"""From documents to packed rows: vocabulary, chunking and packing."""
