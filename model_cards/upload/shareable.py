# FORWARDER
from model_cards.publish import Shareable as Shareable
