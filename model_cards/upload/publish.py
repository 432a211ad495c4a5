# FORWARDER
from model_cards.publish import push as push
