# FORWARDER
from analysis.states import Request as Request
