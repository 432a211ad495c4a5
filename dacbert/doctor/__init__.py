"""Is this machine fit for a run, and how fast is it? Needs no network, no parser and no data."""
