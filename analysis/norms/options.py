# FORWARDER
from analysis.trees import Options as Options
