# FORWARDER
from base_dacbert.encoder import MOST_UNKNOWN as MOST_UNKNOWN
from base_dacbert.encoder import unknown_share as unknown_share
from base_dacbert.encoder import unknown_token_warnings as unknown_token_warnings
