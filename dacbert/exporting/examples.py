# FORWARDER
from inference_dacbert.export import Batch

Inputs = Batch
