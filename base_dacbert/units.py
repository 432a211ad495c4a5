# FORWARDER
from base_dacbert.errors import as_size as as_size
from base_dacbert.errors import duration as duration
