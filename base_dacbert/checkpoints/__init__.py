"""Loading and naming models, and the records that lie beside their weights."""
