"""A run's settings, from a command's words."""

from dacbert.command_line import read_words
from training_dacbert.pretraining.settings import PRETRAIN_FLAGS, pretraining_settings


def parse(words):
    return pretraining_settings(read_words(PRETRAIN_FLAGS, list(map(str, words))))
