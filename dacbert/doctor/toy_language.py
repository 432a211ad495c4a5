"""A small grammar's sentences, with their trees, so that a rehearsal needs neither text nor a parser."""

import csv
import random
from pathlib import Path

from preprocessing.treebanks.conllu import Sentence, Word, write_conllu

NOUNS = ("dog", "cat", "baker", "child", "bird", "sailor", "farmer", "horse")
VERBS, PLACES = ("saw", "fed", "heard", "followed"), ("park", "house", "boat", "field")
ADJECTIVES = {"good": ("happy", "kind", "brave"), "bad": ("sad", "rude", "cruel")}


def _sentence(chance: random.Random, verdict: str | None) -> list[Word]:
    """`The dog was very happy` for a verdict, or else `The dog saw a cat`; half go on with `in the park`."""
    rows = [("The", 2, "det"), (chance.choice(NOUNS), 3, "nsubj")]
    if verdict:
        rows += [("was", 0, "ROOT"), ("very", 5, "advmod"), (chance.choice(ADJECTIVES[verdict]), 3, "acomp")]
    else:
        rows += [(chance.choice(VERBS), 0, "ROOT"), ("a", 5, "det"), (chance.choice(NOUNS), 3, "dobj")]
    if chance.random() < 0.5:
        rows += [("in", 3, "prep"), ("the", 8, "det"), (chance.choice(PLACES), 6, "pobj")]
    return [Word(form=form, head=head, label=label) for form, head, label in [*rows, (".", 3, "punct")]]


def write_corpus(folder: Path, documents: int = 30, sentences: int = 40) -> None:
    chance = random.Random(0)
    for number in range(documents):
        trees = (_sentence(chance, chance.choice([None, None, *ADJECTIVES])) for _ in range(sentences))
        write_conllu(folder / f"{number}.conllu", (Sentence(str(n), "", tuple(words)) for n, words in enumerate(trees)))


def write_task(path: Path, rows: int) -> None:
    chance = random.Random(path.name)
    verdicts = chance.choices(list(ADJECTIVES), k=rows)
    texts = [" ".join(word.form for word in _sentence(chance, verdict)) for verdict in verdicts]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, verdicts, strict=True)])
