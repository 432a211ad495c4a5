# FORWARDER
from preprocessing.arguments import HARD_WRAPPED_HELP as HARD_WRAPPED_HELP
from preprocessing.arguments import ReadingFlags as ReadingFlags
