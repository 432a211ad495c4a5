# FORWARDER
from analysis.states import Frozen
from analysis.states import encode as encode
from base_dacbert.encoder import for_split_words as for_split_words
from base_dacbert.encoder import position_limit as position_limit

Encoder = Frozen
