"""Hang prepositions and copulas from their content words, much as UD does, so a verb's arguments depend on it.

spaCy's English trees go through the function word: "sat" -> "on" -> "mat". Trees with other labels stay as they are.
"""

from collections import defaultdict

import numpy as np

from preprocessing.corpus.trees import Trees

_PREPOSITIONS = ("prep", "agent", "dative")
_COPULAS = frozenset({"be", "am", "is", "are", "was", "were", "been", "being", "'m", "'s", "'re"})


def with_content_heads(trees: Trees, text: str) -> Trees:
    heads, relations = (np.arange(len(trees.places)) + trees.places[:, 0]).tolist(), list(trees.relations)
    dependents = defaultdict(list)
    for word, head in enumerate(heads):
        dependents[head].append(word)

    prepositions = {word for word, relation in enumerate(relations) if relation in _PREPOSITIONS}
    for word, relation in enumerate(relations):  # the second "to" of "to Mary and to John"
        if relation == "conj" and heads[word] in prepositions:
            prepositions.add(word)
    existentials = {heads[word] for word, relation in enumerate(relations) if relation == "expl"}  # "there is"

    def promote(word: int, relation: str) -> None:
        """The word takes its head's place, relation and dependents, and the head hangs from it."""
        head, above = heads[word], heads[heads[word]]
        for other in dependents.pop(head):
            if heads[other] == head:
                heads[other] = word
                dependents[word].append(other)
        heads[word], relations[word] = word if above == head else above, relations[head]
        heads[head], relations[head] = word, relation
        dependents[heads[word]].append(word)
        dependents[word].append(head)

    for word, relation in enumerate(trees.relations):
        if relation in ("pobj", "pcomp"):
            while heads[word] in prepositions and relations[word] != "conj":  # "out of" has two
                prepositions.remove(heads[word])
                promote(word, "case")
    for word, relation in enumerate(trees.relations):
        head = heads[word]
        _, start, end = trees.places[head]
        is_copula = text[start:end].lower().replace("\u2019", "'") in _COPULAS and head not in existentials
        if relation in ("attr", "acomp") and head != word and is_copula:
            promote(word, "cop")
    to_heads = np.array(heads, dtype=np.int64) - np.arange(len(heads))
    return Trees(np.column_stack([to_heads, trees.places[:, 1:]]), relations, trees.classes)
