"""How many trees with planted errors does `rank --review` put first?

    python -m benchmarks.wrong_heads pud/en_pud-ud-test.conllu pud/fi_pud-ud-test.conllu

The head finder is fitted on a treebank's first 700 sentences. In 30 of the next 300, two leaves get wrong heads: random
words, or their grandparents. A trial counts how many of the 30 most doubted sentences are those.
"""

import argparse
from dataclasses import replace

import numpy as np

from analysis.annotation import readable_trees
from analysis.measuring import Measurer
from analysis.probing import HeadFinder, Words
from analysis.states import Request
from analysis.trees import Options
from base_dacbert.devices import own_device
from preprocessing.treebanks.conllu import Sentence

GOLD, REVIEWED, CORRUPTED, LEAVES = 700, 300, 30, 2


def corrupted(sentence: Sentence, kind: str, random: np.random.Generator) -> Sentence | None:
    """It is still a tree. None if it has too few words that can be moved."""
    heads = {number: word.head or 0 for number, word in enumerate(sentence.words, start=1)}
    leaves = [number for number, head in heads.items() if head and number not in heads.values()]
    if kind == "grandparent":
        leaves = [leaf for leaf in leaves if heads[heads[leaf]]]
    if len(leaves) < LEAVES or len(heads) < LEAVES + 2:
        return None
    words, moved = list(sentence.words), random.choice(leaves, LEAVES, replace=False)
    for leaf in moved:
        others = [number for number in heads if number not in (*moved, heads[leaf])]
        head = heads[heads[leaf]] if kind == "grandparent" else int(random.choice(others))
        words[leaf - 1] = words[leaf - 1]._replace(head=head)
    return replace(sentence, words=tuple(words))


def trial(finder: HeadFinder, reviewed: Words, kind: str, seed: int) -> int:
    random, sentences = np.random.default_rng(seed), list(reviewed.sentences)
    changes = [(place, corrupted(sentences[place], kind, random)) for place in random.permutation(len(sentences))]
    planted = dict([(place, sentence) for place, sentence in changes if sentence][:CORRUPTED])
    words = Words([planted.get(place, sentence) for place, sentence in enumerate(sentences)], reviewed.vectors)
    doubt_of_sentence = np.maximum.reduceat(finder.find(words).doubt, words.starts)
    return len(planted.keys() & set(np.argsort(-doubt_of_sentence)[:CORRUPTED]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebank", nargs="+")
    parser.add_argument("--model_name_or_path", default="google-bert/bert-base-multilingual-cased")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--cache_dir")
    args = parser.parse_args()
    options = Options(cache_dir=args.cache_dir)
    measurer = Measurer.open(args.model_name_or_path, options)
    for treebank in options.reader().read(args.treebank, needs_trees=True):
        measurement = measurer.measure(treebank.name, treebank.sentences, Request(vectors=True, words=True))
        _, words = readable_trees(treebank, measurement)
        if len(words.sentences) < GOLD + REVIEWED:
            parser.error(f"{treebank.name} has fewer than {GOLD + REVIEWED:,} sentences that the model can read")
        finder = HeadFinder(words.select(range(GOLD)), own_device(use_cpu=False))
        reviewed = words.select(range(GOLD, GOLD + REVIEWED))
        print(f"{treebank.name}: UAS {np.mean(finder.find(reviewed).preferred == reviewed.heads):.1%}")
        for kind in ("random", "grandparent"):
            found = [trial(finder, reviewed, kind, seed) for seed in range(args.trials)]
            print(f"  {kind}: {np.mean(found):.1f} of {CORRUPTED} on average; the trials gave {sorted(found)}")


if __name__ == "__main__":
    main()
