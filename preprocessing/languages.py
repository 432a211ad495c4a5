# FORWARDER
from preprocessing.arguments import warn_unless_english as warn_unless_english
