# FORWARDER
from preprocessing.rows.parsing import ParseCache as ParseCache
from preprocessing.rows.parsing import parser_key as parser_key
