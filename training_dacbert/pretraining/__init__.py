"""A `run` takes each of its `stages` through the `loop`, on batches from `data`."""
