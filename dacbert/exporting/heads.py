# FORWARDER
from inference_dacbert.export import ENCODER as ENCODER
