# FORWARDER
from preprocessing.treebanks.reader import MAX_LINE_CHARS as MAX_LINE_CHARS
from preprocessing.treebanks.reader import read_raw_text as read_raw_text
from preprocessing.words import load_pipeline as load_pipeline
