# FORWARDER
from analysis.measuring import Measurer as Measurer
