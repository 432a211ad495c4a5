# FORWARDER
from base_dacbert.devices import PIECES_PER_BATCH as PIECES_PER_BATCH
from base_dacbert.devices import sorted_batches as sorted_batches
