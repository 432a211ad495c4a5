"""`rank --review`: the words of a treebank whose annotation a parser that never saw them finds very unlikely."""

import logging
import math
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from base_dacbert.checkpoints.finding import model_fingerprint, model_in
from base_dacbert.checkpoints.finetuning_records import FINETUNING_RECORD
from base_dacbert.errors import counted
from base_dacbert.files.storage import digest
from base_dacbert.settings import make_settings
from inference_dacbert.parser import Parser
from modeling_dacbert.parsing_dacbert import is_finetuned
from preprocessing.tables import read_table
from preprocessing.text import read_lines
from preprocessing.treebanks.conllu import BLANK, Sentence
from tasks_dacbert.parser_head import best_tree
from tasks_dacbert.segmentation import as_written
from tasks_dacbert.task import Guess
from training_dacbert.finetuning.arguments import OwnTaskArguments, SuitedArguments
from training_dacbert.finetuning.sweep import run_sweep

from .trees import Options

logger = logging.getLogger(__name__)

FOLDS, MIN_GOLD = 3, 50
SENTENCES_SEEN, FEWEST_EPOCHS = 4000, 3  # by each fold's parser
LEAST_DOUBT = math.log(100)
SENTENCES_AT_ONCE = 2000
ROOT, DOUBTS = "(root)", "doubts.tsv"


class Finding(NamedTuple):
    """A row of the list of doubts. The root's ID is 0."""

    doubt: float
    word_id: int
    word: str
    head_id: int
    head: str
    preferred_head_id: int
    preferred_head: str
    deprel: str
    preferred_deprel: str
    upos: str
    preferred_upos: str
    where: str
    is_punctuation: bool
    finding: str  # its name, which lasts as long as the sentence's text and the word's annotation do


@dataclass(frozen=True)
class Reviewer:
    model: str | None  # the encoder of the parsers that are trained, unless `options` name a parser
    options: Options
    epochs: float | None = None
    checked: Collection[str] = ()  # findings to leave out

    def doubts(self, sentences: dict[int, Sentence], gold: Sequence[Sentence]) -> pd.DataFrame | None:
        """A row for each word to change, with its sentence's key as the index. None if no parser can be trained."""
        rows = []
        if not (judges := self._judges(sentences, gold)):
            return None
        for folder, keys in judges:
            predictor = Parser(folder, use_cpu=self.options.use_cpu).predictor
            for part in (keys[start : start + SENTENCES_AT_ONCE] for start in range(0, len(keys), SENTENCES_AT_ONCE)):
                for key, guess in zip(part, predictor.guess([as_written(sentences[key]) for key in part]), strict=True):
                    rows += [(key, *row) for row in findings(sentences[key], guess, self.checked)]
        table = pd.DataFrame(rows, columns=["key", *Finding._fields])
        table = table.astype({"doubt": float} | {name: "Int64" for name in table if name.endswith("_id")})
        table["worst"] = table.groupby(["is_punctuation", "key"])["doubt"].transform("max")
        table = table.sort_values(["is_punctuation", "worst", "key", "doubt"], ascending=[True, False, True, False])
        marks, words = int(table["is_punctuation"].sum()), sum(len(sentence.words) for sentence in sentences.values())
        logger.info(
            f"It doubts {len(table) - marks:,} of {counted(words, 'word')}, and {counted(marks, 'punctuation mark')}."
        )
        return table.drop(columns="worst").set_index("key").rename_axis(None).assign(checked="")

    def _judges(self, sentences: dict[int, Sentence], gold: Sequence[Sentence]) -> list[tuple[str, list[int]]]:
        """Each parser, with the sentences that it is to judge. A copy of a sentence goes where the first does."""
        if self.options.parser and is_finetuned(self.options.parser):
            return [(self.options.parser, list(sentences))]
        texts = {text: place for place, text in enumerate(dict.fromkeys(one.text for one in sentences.values()))}
        if len(others := [sentence for sentence in gold if sentence.text not in texts]) >= MIN_GOLD:
            return [(self._trained_on(others, "the gold trees"), list(sentences))]
        if len({sentence.text for sentence in sentences.values() if len(sentence.words) > 1}) < MIN_GOLD:
            return []
        folds, judges = {key: texts[one.text] * FOLDS // len(texts) for key, one in sentences.items()}, []
        for fold in range(FOLDS):
            others = [sentence for key, sentence in sentences.items() if folds[key] != fold]
            parser = self._trained_on(others, f"all folds but number {fold + 1} of {FOLDS}")
            judges.append((parser, [key for key in sentences if folds[key] == fold]))
        return judges

    def _trained_on(self, sentences: list[Sentence], name: str) -> str:
        """The cache knows a parser by its sentences' text, so that a review after corrections needs no training."""
        assert self.model
        epochs = self.epochs or max(FEWEST_EPOCHS, round(SENTENCES_SEEN / len(sentences)))
        key = digest(model_fingerprint(model_in(self.model)), epochs, [sentence.text for sentence in sentences])
        folder = self.options.cache / "parsers" / key
        if any(folder.glob(f"models/*/*/{FINETUNING_RECORD}")):
            return str(folder)
        logger.info(f"Training a parser on {name}: {counted(len(sentences), 'sentence')}.")
        with tempfile.TemporaryDirectory() as scratch:
            files = {flag: Path(scratch, f"{flag}.conllu") for flag in ("train_file", "validation_file")}
            border = len(sentences) - min(len(sentences) // 10, 500)  # the rest calibrate its probabilities
            for path, part in zip(files.values(), (sentences[:border], sentences[border:]), strict=True):
                path.write_text("".join(sentence.changed([{}] * len(sentence.words)) for sentence in part), "utf-8")
            flags = {"model_name_or_path": self.model, "task_kind": "parse", "num_train_epochs": epochs, **files}
            flags |= {"per_device_train_batch_size": 8, "output_dir": folder, "overwrite_output_dir": True}
            flags |= {"use_cpu": self.options.use_cpu, "trust_remote_code": self.options.trust_remote_code}
            run_sweep(*make_settings([OwnTaskArguments, SuitedArguments], flags | {"diagnose": False}))
        return str(folder)


def findings(sentence: Sentence, guess: Guess, checked: Collection[str] = ()) -> list[Finding]:
    """With all of them applied, the sentence is still a tree. So a word may be listed only to make way for another."""
    words, parsed, places = sentence.words, guess.label, np.arange(len(sentence.words))
    own, best = np.nan_to_num(guess.probability).transpose(1, 2, 0)  # each `(head, relation and tag; words)`
    doubts = np.where(own < 0, best - own, 0)
    if (doubts < LEAST_DOUBT).all():
        return []
    names = [
        f"f{digest(sentence.text, place, word.head, word.label, word.upos)[:9]}" for place, word in enumerate(words)
    ]
    is_listed = (doubts >= LEAST_DOUBT) & [name not in checked for name in names]
    annotated = np.array([word.head - 1 if word.head else place for place, word in enumerate(words)])
    scores = np.full((len(words), len(words)), -1e6)
    scores[places, places + [word.to_head for word in parsed]] = np.where(is_listed[0], 1e3, 0)
    scores[places, annotated] = 1
    heads, forms = best_tree(scores), [ROOT, *(word.form for word in words)]
    lines, rows = [f"{sentence.where.rpartition(', ')[0]}:{number}" for number, _ in sentence.rows()], []
    for place in np.flatnonzero(is_listed[1:].any(axis=0) | (heads != annotated)).tolist():
        word, guessed, head = words[place], parsed[place], 0 if heads[place] == place else int(heads[place]) + 1
        deprel = guessed.deprel if head != word.head or is_listed[1, place] else word.label
        upos = guessed.upos if is_listed[2, place] else word.upos
        found = doubts[:, place].max(), place + 1, word.form, word.head or 0, forms[word.head or 0], head, forms[head]
        where = lines[place] if lines else sentence.where
        rows.append(Finding(*found, word.label, deprel, word.upos, upos, where, word.is_punctuation, names[place]))
    return rows


def with_changes(sentence: Sentence, doubts: pd.DataFrame) -> str:
    """Its block, as the review would have it."""
    changes = [dict[str, str]() for _ in sentence.words]
    for row in doubts.itertuples():
        new = {"head": str(row.preferred_head_id), "deprel": row.preferred_deprel, "upos": row.preferred_upos}
        changes[row.word_id - 1] = {name: value for name, value in new.items() if value != BLANK}
    return sentence.changed(changes)


def checked_in(folder: Path) -> set[str]:
    """The findings that have any mark under `checked`, in the list of doubts or in one that was set aside."""
    lists = [path for path in folder.glob(f"*{DOUBTS}") if "checked" in next(read_lines(path), "")]
    rows = (row.values(["finding", "checked"]) for path in lists for row in read_table(path, ["finding", "checked"]))
    return {finding for finding, mark in rows if mark.strip()}
