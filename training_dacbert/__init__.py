"""The two pretraining stages. Internal: users go through `dacbert pretrain`."""
