"""How many planted errors does `rank --review` put first, and how much of the clean trees does it list?

    python -m benchmarks.wrong_heads PARSER HELD_OUT.conllu

The parser has not seen those sentences. In 30 of them, one word that is no punctuation gets a wrong head: a random
word, or its grandparent. Or it gets another word's relation or tag. A trial counts how many of the 30 most doubted
sentences are those.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from analysis.review import findings
from dacbert import Parser
from preprocessing.arguments import ReadingFlags
from preprocessing.corpus.documents import read_sentences
from preprocessing.treebanks.conllu import Sentence
from tasks_dacbert.segmentation import as_written

PLANTED, TRIALS = 30, 10


def corrupted(sentence: Sentence, kind: str, random: np.random.Generator) -> Sentence | None:
    """It is still a tree. None if no word can be changed in that way."""
    words, heads = list(sentence.words), {word.head for word in sentence.words}
    for place in random.permutation(len(words)).tolist():
        word, other = words[place], int(random.integers(len(words)))
        if word.head and not word.is_punctuation and place + 1 not in heads and other != place and words[other].head:
            changes = {
                "random head": {"head": other + 1},
                "grandparent": {"head": words[word.head - 1].head or word.head},
            }
            changes |= {"relation": {"label": words[other].label}, "tag": {"upos": words[other].upos}}
            if (changed := word._replace(**changes[kind])) != word:
                return replace(sentence, words=(*words[:place], changed, *words[place + 1 :]))
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parser")
    parser.add_argument("treebank", type=Path)
    args = parser.parse_args()
    predictor, clean = Parser(args.parser).predictor, list(read_sentences(args.treebank, ReadingFlags()))
    kind, rows = predictor.kind, predictor.kind.encode(list(map(as_written, clean)), [], predictor.maker)
    outputs = predictor.runner.run(rows, lambda logits, _: kind.reduce(logits))  # which no annotation changes

    def doubts(sentences: list[Sentence]) -> list[list[float]]:
        guesses = kind.decode(list(map(as_written, sentences)), rows, outputs)
        return [[one.doubt for one in found if not one.is_punctuation] for found in map(findings, sentences, guesses)]

    share = sum(map(len, doubts(clean))) / sum(len(sentence.words) for sentence in clean)
    print(f"Of the clean trees' words, {share:.1%} are listed, punctuation apart")
    for error in ("random head", "grandparent", "relation", "tag"):
        found = []
        for random in map(np.random.default_rng, range(TRIALS)):
            changes = ((place, corrupted(clean[place], error, random)) for place in random.permutation(len(clean)))
            planted = dict([(place, sentence) for place, sentence in changes if sentence][:PLANTED])
            worst = [max(of, default=0) for of in doubts([planted.get(at, one) for at, one in enumerate(clean)])]
            found.append(sum(place in planted and worst[place] > 0 for place in np.argsort(worst)[::-1][:PLANTED]))
        print(f"{error}: {np.mean(found):.1f} of {PLANTED} on average, from {min(found)} to {max(found)}")


if __name__ == "__main__":
    main()
