"""The demo's text, and the small treebank that spaCy makes of it."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics

from analysis.probe_study import Split
from base_dacbert.errors import InputError
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER
from preprocessing.arguments import ReadingFlags
from preprocessing.corpus.sources import PARAGRAPH_BREAK, find_sources
from preprocessing.treebanks.conllu import Sentence, new_block, write_conllu
from preprocessing.treebanks.reader import read_raw_text

MAX_WORDS = 80_000  # so that parsing takes well under a minute on one slow core
SENTENCE_LENGTHS, EXAMPLE_LENGTHS = range(4, 61), range(7, 15)  # in words, with punctuation
MIN_SENTENCES, HELD_OUT_SHARE = 100, 0.1
SENTENCES_PER_DOCUMENT = 5  # training holds out whole documents for its own validation
TRAIN_NAME, TEST_NAME = "parsed_by_spacy-ud-train.conllu", "parsed_by_spacy-ud-test.conllu"
_JOINING = ("conj", "ccomp", "advcl", "relcl", "acl", "appos", "dep")
_CODE = re.compile(r">>>|::=|\||[{}#]|\bdef \w+\(")


def python_reference() -> str:
    """The topics of `help()` as plain text: one document each, one paragraph a line, without rules and repeats."""
    seen, documents = set(), []
    for topic in topics.values():
        paragraphs = []
        for block in re.split(r"\n\s*\n", topic):
            paragraph = " ".join(re.sub(r"[-=*~+]{4,}", " ", block).split())
            if paragraph and paragraph not in seen:
                seen.add(paragraph)
                paragraphs.append(paragraph)
        documents.append("\n".join(paragraphs))
    return "\n\n".join(documents)


def read_paragraphs(paths: Sequence[str], encoding: str | None) -> list[str]:
    """The first `MAX_WORDS` of the user's files, or else of the reference's prose."""
    if not paths:
        prose = (line for line in python_reference().splitlines() if not _CODE.search(line))
        return list(_first_words(re.sub(r'["*]', "", line) for line in prose))  # the marks of code and of emphasis
    documents = (text for source in find_sources(paths, [], ReadingFlags(encoding)) for text in source.documents())
    return list(_first_words(paragraph for text in documents for paragraph in text.split(PARAGRAPH_BREAK)))


def _first_words(paragraphs: Iterable[str]) -> Iterator[str]:
    room = MAX_WORDS
    for paragraph in paragraphs:
        if words := paragraph.split()[:room]:
            yield " ".join(words)
        if not (room := room - len(words)):
            return


def parse_and_split(paragraphs: Sequence[str]) -> Split:
    """The last sentences are held out. Repeats are dropped, so that training sees none of those."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "text.txt")
        path.write_text("\n".join(paragraphs), encoding="utf-8")
        parsed = read_raw_text(path, DEFAULT_PARSER, sentence_per_line=False, hard_wrapped=False)
    sentences = list({s.text.casefold(): s for s in parsed if _is_prose(s)}.values())
    if len(sentences) < MIN_SENTENCES:
        raise InputError(
            f"the demo needs {MIN_SENTENCES} different sentences, and --train_file has {len(sentences)}. "
            "Give more text, or drop the flag"
        )
    border = round((1 - HELD_OUT_SHARE) * len(sentences))
    return Split("the demo's text", sentences[:border], sentences[border:], "its last sentences are held out")


def _is_prose(sentence: Sentence) -> bool:
    length = len(sentence.words)
    return length in SENTENCE_LENGTHS and 2 * sum(word.form.isalpha() for word in sentence.words) > length


def write_treebank(split: Split, folder: Path) -> None:
    for name, sentences in {TRAIN_NAME: split.train, TEST_NAME: split.test}.items():
        grouped = (replace(s, starts_document=n % SENTENCES_PER_DOCUMENT == 0) for n, s in enumerate(sentences))
        write_conllu(folder / name, (replace(s, block=new_block(s, with_upos=True)) for s in grouped))


def plainest_sentence(split: Split) -> Sentence:
    """Of the held-out ones: a short, whole clause of common words. The model has no say in the choice."""
    counts = Counter(word.form.lower() for sentence in split.train for word in sentence.words)

    def plainness(sentence: Sentence) -> tuple[bool, bool, bool, int]:
        *words, last = sentence.words
        is_whole = words[0].form.istitle() and last.form == "." and all(word.form.isalpha() for word in words)
        labels = Counter(word.label for word in words)
        is_one_clause = labels["nsubj"] == 1 and labels["prep"] <= 1 and labels.keys().isdisjoint(_JOINING)
        return (
            is_whole,
            is_one_clause,
            len(sentence.words) in EXAMPLE_LENGTHS,
            min(counts[word.form.lower()] for word in words),
        )

    return max(split.test, key=plainness)
