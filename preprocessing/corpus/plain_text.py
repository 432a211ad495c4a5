# FORWARDER
from preprocessing.corpus.documents import warn_of_structure as warn_of_structure
