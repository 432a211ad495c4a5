# FORWARDER
from .data import Data as Data
from .data import is_name as is_name
from .data import rows_of as rows_of
