"""Pretraining and fine-tuning. Internal: users go through `dacbert pretrain` and `dacbert glue`."""
