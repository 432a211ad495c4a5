# FORWARDER
from analysis.states import run_pass as run_pass
