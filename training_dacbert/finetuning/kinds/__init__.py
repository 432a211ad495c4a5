"""The kinds of task. Each has all that differs between them, so that the sweep never asks which it has."""
