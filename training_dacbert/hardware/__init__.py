"""What the machine is, how fast it is, and how much fits on it."""
