"""How many planted errors does `rank --review` put first, and how much of the clean trees does it list?

    python -m benchmarks.wrong_heads PARSER HELD_OUT.conllu [--ranker FIT]

The parser has not seen those sentences. In 30 of them, one word that is no punctuation gets a wrong head: a random
word, or its grandparent. Or it gets another word's relation or tag. A trial counts how many of the 30 most doubted
sentences are those. With a ranker, it also says which order for annotators puts more of the parser's errors first.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from analysis.review import findings
from dacbert import Parser, Ranker
from preprocessing.arguments import ReadingFlags
from preprocessing.corpus.documents import read_sentences
from preprocessing.treebanks.conllu import Sentence
from tasks_dacbert.segmentation import as_written
from tasks_dacbert.task import Guess

PLANTED, TRIALS = 30, 10
EXPERT_SHARE = 0.2  # of the words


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


def compare_orders(sentences: list[Sentence], guesses: list[Guess], ranked: list[int]) -> None:
    pairs = (
        zip(as_written(one).words or (), guess.label, strict=True)
        for one, guess in zip(sentences, guesses, strict=True)
    )
    errors = np.array([sum(true.to_head != found.to_head for true, found in words) for words in pairs])
    lengths = np.array([len(sentence.words) for sentence in sentences])
    confidences = [np.mean([word.head_probability for word in guess.label]) for guess in guesses]
    orders = {"confidence": np.argsort(confidences), "ranker": np.array(ranked), "length": np.argsort(-lengths)}
    for name, order in orders.items():
        share = errors[order][lengths[order].cumsum() <= EXPERT_SHARE * lengths.sum()].sum() / errors.sum()
        print(f"By {name}, the first {EXPERT_SHARE:.0%} of the words have {share:.1%} of the wrong heads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parser")
    parser.add_argument("treebank", type=Path)
    parser.add_argument("--ranker")
    args = parser.parse_args()
    predictor, clean = Parser(args.parser).predictor, list(read_sentences(args.treebank, ReadingFlags()))
    kind, rows = predictor.kind, predictor.kind.encode(list(map(as_written, clean)), [], predictor.maker)
    outputs = predictor.runner.run(rows, lambda logits, _: kind.reduce(logits))  # which no annotation changes

    def doubts(sentences: list[Sentence]) -> list[list[float]]:
        guesses = kind.decode(list(map(as_written, sentences)), rows, outputs)
        return [[one.doubt for one in found if not one.is_punctuation] for found in map(findings, sentences, guesses)]

    if args.ranker:
        ranked = Ranker.load(args.ranker).rank(args.treebank, metric="mhd").table.index.tolist()
        compare_orders(clean, kind.decode(list(map(as_written, clean)), rows, outputs), ranked)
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
