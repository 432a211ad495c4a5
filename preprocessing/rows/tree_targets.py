# FORWARDER
from preprocessing.rows.packing import RELATION as RELATION
from preprocessing.rows.packing import TO_HEAD as TO_HEAD
from preprocessing.rows.packing import TREE_FIELDS as TREE_FIELDS
from preprocessing.rows.packing import WORD_CLASS as WORD_CLASS
from preprocessing.rows.packing import within_rows as within_rows
