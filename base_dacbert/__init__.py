"""What every part stands on: errors, files, flags and checkpoints."""
