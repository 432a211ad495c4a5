"""How much a head finder doubts each annotated head. It never judges a sentence that it was fitted on."""

import logging

import numpy as np
import pandas as pd
import torch

from analysis.norms.measurement import Measurement, fold_numbers
from analysis.probes.head_finder import HeadFinder, Heads
from analysis.probes.words import Words, evenly
from preprocessing.treebanks.reader import Treebank

logger = logging.getLogger(__name__)

MIN_GOLD, MAX_GOLD = 50, 4000  # sentences to fit on
ROOT = "(root)"
COLUMNS = {
    "doubt": "float",
    "word_id": "Int64",
    "word": "object",
    "head_id": "Int64",
    "head": "object",
    "preferred_head_id": "Int64",
    "preferred_head": "object",
}


def readable_trees(treebank: Treebank, measurement: Measurement) -> tuple[np.ndarray, Words]:
    """The places and the words of the sentences that have a tree, and that the model could read."""
    places = np.flatnonzero([s.is_parsed and i not in measurement.left_out for i, s in enumerate(treebank.sentences)])
    return places, Words(treebank.sentences, measurement.arrays["words"]).select(places)


def gold_sample(words: Words) -> Words:
    return words.select(evenly(len(words.sentences), MAX_GOLD))


def find_doubts(words: Words, gold: Words | None, device: torch.device) -> pd.DataFrame | None:
    """A row for each word whose head is not the preferred one, the most doubtful first. Its index is the sentence's
    place in `words`. None if there is too little to fit on."""
    heads = _held_out_heads(words, gold, device)
    if heads is None:
        return None
    rows, place_of_row = [], np.arange(len(words.sentences)).repeat(words.lengths)
    doubted = np.flatnonzero(heads.doubt > 0)
    for row, place in zip(doubted, place_of_row[doubted], strict=True):
        sentence, start = words.sentences[place], words.starts[place]
        forms = [ROOT, *(word.form for word in sentence.words)]
        own, head = row - start + 1, sentence.words[row - start].head or 0
        preferred = 0 if heads.preferred[row] == row else heads.preferred[row] - start + 1
        rows.append((heads.doubt[row], own, forms[own], head, forms[head], preferred, forms[preferred]))
    logger.info(f"It prefers another head for {len(rows):,} of {len(heads.doubt):,} words.")
    table = pd.DataFrame(rows, index=place_of_row[doubted], columns=list(COLUMNS)).astype(COLUMNS)
    return table.sort_values("doubt", ascending=False, kind="stable")


def _held_out_heads(words: Words, gold: Words | None, device: torch.device) -> Heads | None:
    if gold and words.sentences:
        reviewed = {sentence.text for sentence in words.sentences}
        gold = gold.select(np.flatnonzero([sentence.text not in reviewed for sentence in gold.sentences]))
        if len(gold.sentences) >= MIN_GOLD:
            logger.info(f"Fitting the head finder on {len(gold.sentences):,} gold sentences.")
            return HeadFinder(gold, device).find(words)
    if np.count_nonzero(words.lengths > 1) < MIN_GOLD:
        return None
    logger.info("Fitting the head finder on the input's own trees, by folds.")
    folds = fold_numbers([len(sentence.words) for sentence in words.sentences])
    heads = Heads(words.heads.copy(), np.zeros(len(words.heads)))
    fold_of: dict[str, int] = {}  # copies of a sentence go with the first
    folds = np.array(
        [fold_of.setdefault(sentence.text, fold) for sentence, fold in zip(words.sentences, folds, strict=True)]
    )
    if len(np.unique(folds)) < 2:
        return None
    for fold in np.unique(folds):
        finder = HeadFinder(gold_sample(words.select(np.flatnonzero(folds != fold))), device)
        found, rows = finder.find(words.select(np.flatnonzero(folds == fold))), (folds == fold).repeat(words.lengths)
        heads.preferred[rows], heads.doubt[rows] = np.flatnonzero(rows)[found.preferred], found.doubt
    return heads
