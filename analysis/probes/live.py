# FORWARDER
from analysis.probe_study import LiveProbe as LiveProbe
from analysis.probe_study import read_live_split as read_live_split
