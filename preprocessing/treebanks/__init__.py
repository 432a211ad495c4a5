"""Sentences and their trees, from CoNLL-U or plain text."""
