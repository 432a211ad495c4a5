# FORWARDER
from .finding import model_fingerprint as model_fingerprint
from .finding import short_labels as short_labels
