"""Scoring masked language models on minimal pairs."""
