"""A dependency tree as lines of text, in ASCII so that any terminal or log can show it."""

from collections.abc import Iterator

from preprocessing.treebanks.conllu import Sentence


def draw_tree(found: Sentence, parsed: Sentence) -> list[str]:
    """Each word below its head, with its relation. Where the parser has another head or relation, the line says so."""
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
