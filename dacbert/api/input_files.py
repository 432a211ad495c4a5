# FORWARDER
from .data import as_file as as_file
