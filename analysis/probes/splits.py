# FORWARDER
from analysis.probe_study import Split as Split
