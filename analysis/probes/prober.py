# FORWARDER
from analysis.probe_study import read_split as read_split
