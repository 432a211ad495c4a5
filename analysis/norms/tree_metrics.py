# FORWARDER
from analysis.trees import CONVENTIONS as CONVENTIONS
from analysis.trees import depths as depths
