"""Fine-tuning sweeps. Internal: users go through `dacbert glue`."""
