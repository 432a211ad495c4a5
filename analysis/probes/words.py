# FORWARDER
from analysis.probing import Words as Words
from analysis.probing import evenly as evenly
