# FORWARDER
from analysis.probing import HeadFinder as HeadFinder

STEPS = 0
