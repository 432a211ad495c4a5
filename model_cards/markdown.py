# FORWARDER
from model_cards.cards import as_text as as_text
