"""Read trees from a frozen encoder's last layer, with the probes of `dacbert probe`, and draw them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from analysis.probe_study import Split, read_split
from analysis.probing import Classifier, HeadFinder, evenly
from analysis.states import Frozen, encode
from preprocessing.treebanks.conllu import Sentence
from tasks_dacbert.parser_head import best_tree

CPU = torch.device("cpu")
MAX_SENTENCES = 2500  # to fit on


class TreeReader:
    """It is fitted on the training sentences, and reads the held-out ones."""

    def __init__(self, folder: Path, split: Split, is_untrained: bool) -> None:
        encoder = Frozen.load(str(folder), is_untrained, trust_remote_code=False, device=CPU)
        split = replace(split, train=[split.train[place] for place in evenly(len(split.train), MAX_SENTENCES)])
        rows = encode(encoder.tokenizer, split.sentences, as_written=False)
        ((self.train, self.test),), _ = read_split(encoder, split, rows, [encoder.model.config.num_hidden_layers])
        self.finder = HeadFinder(self.train, CPU)

    def share_of_right_heads(self) -> float:
        return float((self.finder.find(self.test) == self.test.heads).mean())

    def tree_of(self, sentence: Sentence) -> Sentence:
        """The held-out sentence with the heads and relations that the model gives it."""
        vectors = self.test.select([self.test.sentences.index(sentence)]).vectors
        rows = best_tree(self.finder.scores_in_sentence(vectors))
        known = [word.label for sentence in self.train.sentences for word in sentence.words]
        heads = [0 if head == row else int(head) + 1 for row, head in enumerate(rows)]
        labels = Classifier(self.train.vectors, known, self.train.heads, CPU).predict(vectors, rows)
        words = zip(sentence.words, heads, labels, strict=True)
        return replace(sentence, words=tuple(word._replace(head=head, label=str(label)) for word, head, label in words))


def draw_tree(found: Sentence, parsed: Sentence) -> list[str]:
    """In ASCII, for any terminal or log. Where the parser has another head or relation, the line says so."""
    branches = list(_branches(found, head=0, indent=""))
    width = max(len(branch) for _, branch in branches)
    lines = []
    for place, branch in branches:
        ours, theirs = found.words[place], parsed.words[place]
        if ours.head != theirs.head:
            remark = f'spaCy: below "{parsed.words[theirs.head - 1].form}"' if theirs.head else "spaCy: the root"
        else:
            remark = f"spaCy: {theirs.label}" if ours.label != theirs.label else ""
        lines.append(f"{branch:<{width}}  {ours.label:<10} {remark}".rstrip())
    return lines


def _branches(sentence: Sentence, head: int, indent: str) -> Iterator[tuple[int, str]]:
    dependents = [place for place, word in enumerate(sentence.words) if word.head == head]
    for place in dependents:
        twig, stem = ("`-- ", "    ") if place == dependents[-1] else ("|-- ", "|   ")
        yield place, (indent + twig if head else "") + sentence.words[place].form
        yield from _branches(sentence, place + 1, indent + stem if head else "")
