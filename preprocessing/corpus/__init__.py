"""From sources to shards of documents."""
