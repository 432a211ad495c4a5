"""From prepared rows to a model's inputs."""
