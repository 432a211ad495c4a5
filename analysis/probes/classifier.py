# FORWARDER
from analysis.probing import Classifier as Classifier

STEPS = 0
