"""The class that each Auto class must give. It is written out here, so that a slip in the package's table shows."""

HEADS = ("MaskedLM", "MultipleChoice", "QuestionAnswering", "SequenceClassification", "TokenClassification")
AUTO_CLASSES = {"AutoModel": "DacbertModel"} | {f"AutoModelFor{head}": f"DacbertFor{head}" for head in HEADS}
