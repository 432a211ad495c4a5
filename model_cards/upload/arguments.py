# FORWARDER
from model_cards.hub import HubArguments as HubArguments
