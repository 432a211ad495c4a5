"""A `run` makes a `plan`, and takes each of its `stages` through the `loop`, on batches from `data`."""
