# FORWARDER
from preprocessing.corpus.documents import DOCBIN as DOCBIN
from preprocessing.corpus.documents import read_sentences as read_sentences
