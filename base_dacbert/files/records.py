# FORWARDER
from base_dacbert.files.storage import Record as Record
