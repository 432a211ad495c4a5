"""The stages of pretraining."""
