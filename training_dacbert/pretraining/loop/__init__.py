"""The training loop and its schedule, which are the same for every stage."""
