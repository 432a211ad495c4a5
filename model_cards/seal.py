# FORWARDER
from model_cards.cards import CARD_NAME as CARD_NAME
from model_cards.cards import Card as Card
