"""Run spaCy over texts and return character spans. Training and inference both come through here."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .chunk_rules_dacbert import LABELS, base_label, find_chunks, find_ud_chunks

DEFAULT_PARSER = "en_core_web_sm"
MAX_PASSAGE_CHARS = 20_000  # spaCy's memory grows with the text, and it refuses a million characters
PASSAGES_PER_BATCH = 32
MAX_WORD_CHARS = 200  # the time to split a run of punctuation grows with its square
CONLLU_KEY, ONE_SENTENCE = "conllu", "is_one_sentence"  # in a Doc's `user_data`: from our own parser, and for it

_UNUSED_COMPONENTS = ["attribute_ruler", "lemmatizer", "ner", "senter"]
_TAGGERS = ["tagger", "morphologizer"]
# Languages in which most adpositions follow their noun.
_POSTPOSITIONAL = ("bn", "et", "eu", "fi", "gu", "hi", "hu", "hy", "ja", "ko", "mr", "ta", "te", "tr", "ur")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")


Finder = Callable[[Any], Iterable[tuple[int, int, int]]]  # from a parsed text to rows `(kind, start, end)`
Stretches = Sequence[Sequence[tuple[int, int]]]  # for each text, some `(start, end)` in characters


class ParserError(OSError):
    """The dependency parser is missing, or cannot give the agreement types."""


def is_finetuned(name: str) -> bool:
    """Whether a parser's name is that of a model from `dacbert finetune`, in a folder or on the Hub."""
    if Path(name).is_dir():
        return any(Path(name, record).exists() for record in ("config.json", "results.json"))
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))


def load_spacy(name: str, exclude: list[str]) -> Any:
    # In a `try`, so that transformers does not demand spaCy of a checkpoint that never parses.
    try:
        import spacy
    except ImportError as error:
        raise ParserError(
            f"DACBERT's tokenizer needs spaCy: pip install spacy && python -m spacy download {name}"
        ) from error
    try:
        if not is_finetuned(name):
            return spacy.load(name, exclude=exclude)
        nlp = spacy.blank("xx")
        if not nlp.has_factory("dacbert_parser"):
            raise ImportError("it is a parser that needs the package dacbert")
        nlp.add_pipe("dacbert_parser", name="parser", config={"model": name})
        return nlp
    except (OSError, ImportError, AttributeError, ValueError) as error:
        if name.isidentifier() and not Path(name).exists() and find_spec(name) is None:
            raise ParserError(
                f"the spaCy parser {name} is not installed. Run `python -m spacy download {name}`, "
                f"or `conda install -c conda-forge spacy-model-{name}`"
            ) from error
        raise ParserError(f"{name} is not a spaCy pipeline that can be loaded: {error}") from error


class Parser:
    """A spaCy pipeline with a dependency parser. `find_chunks` is the rule for its labels, or None if none fits."""

    def __init__(self, name: str, with_tags: bool = False) -> None:
        self.nlp = load_spacy(name, _UNUSED_COMPONENTS + ([] if with_tags else _TAGGERS))
        if not (labels := self.nlp.pipe_labels.get("parser")):
            raise ParserError(f"the spaCy pipeline {name} does not predict dependency labels, since it has no parser")
        self.name, self.language = name, str(self.nlp.meta.get("parser_language", self.nlp.lang))
        self.find_chunks = _rule_for(labels, self.language)
        self.identity = "{lang}_{name}-{version}".format_map(self.nlp.meta)

    def require_chunks(self) -> None:
        if self.find_chunks is None:
            raise ParserError(
                f"the spaCy pipeline {self.name} does not predict the dependency labels of spaCy's English or of UD, "
                "such as nsubj and obj, so it would give empty chunks. Crammed BERT with --syntax_loss takes any labels"
            )

    def weights(self) -> bytes:
        component: Any = self.nlp.get_pipe("parser")
        return component.to_bytes(exclude=["vocab"])

    def parses(self, texts: Sequence[str], wanted: Stretches | None = None) -> Iterator[tuple[int, Any, np.ndarray]]:
        """For each passage: its text's number, its parse, and where each of the parse's characters is in that text.

        No tree crosses a blank line. A parse can be read only until the last one has been yielded.
        With `wanted`, only the passages that reach into one of their text's stretches are parsed.
        """
        passages = [
            (number, start, *_single_spaced(text[start:end]))
            for number, text in enumerate(texts)
            for start, end in _passages(text)
            if wanted is None or any(start <= last and first <= end for first, last in wanted[number])
        ]
        with self.nlp.memory_zone():  # or spaCy keeps every word it has ever seen
            docs = self.nlp.pipe((passage[2] for passage in passages), batch_size=PASSAGES_PER_BATCH)
            for doc, (number, start, _, origin) in zip(docs, passages, strict=True):
                yield number, doc, start + origin

    def spans(
        self, texts: Sequence[str], find: Finder | None = None, wanted: Stretches | None = None
    ) -> list[np.ndarray]:
        """For each text, the rows that `find` sees in its parse. By default they are its chunks."""
        find = find or self.find_chunks
        assert find is not None
        found = [[np.empty((0, 3), dtype=np.int64)] for _ in texts]
        for number, doc, origin in self.parses(texts, wanted):
            found[number].append(in_original(find(doc), origin))
        return [np.concatenate(spans) for spans in found]


@cache
def load_parser(name: str) -> Parser:
    """One that gives chunks, once per process. Callers hold only its name, so they stay cheap to copy and hash."""
    parser = Parser(name)
    parser.require_chunks()
    return parser


def in_original(rows: Iterable[tuple[int, int, int]], origin: np.ndarray) -> np.ndarray:
    """Rows `(kind, start, end)` of a passage, with their characters counted in the text that it is from."""
    spans = np.array(list(rows), dtype=np.int64).reshape(-1, 3)
    spans[:, 1], spans[:, 2] = origin[spans[:, 1]], origin[spans[:, 2] - 1] + 1
    return spans


def _rule_for(labels: Sequence[str], language: str) -> Finder | None:
    if all(label in labels for of_type in LABELS.values() for label in of_type):
        return find_chunks
    if {"nsubj", "obj"} <= set(map(base_label, labels)):
        return partial(find_ud_chunks, has_postpositions=language in _POSTPOSITIONAL)
    return None


def cut_at_sentences(text: str, limit: int) -> Iterator[tuple[int, int]]:
    """Yield `(start, end)` of pieces no longer than `limit`, cut after a full stop, or else a space, where possible."""
    start = 0
    while len(text) - start > limit:
        cuts = (text.rfind(mark, start + limit // 2, start + limit) + 1 for mark in (". ", " "))
        end = next(filter(None, cuts), start + limit)
        yield start, end
        start = end
    yield start, len(text)


def _passages(text: str) -> Iterator[tuple[int, int]]:
    edges = [0, *(edge for gap in _PARAGRAPH_BREAK.finditer(text) for edge in gap.span()), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for piece_start, piece_end in cut_at_sentences(text[start:end], MAX_PASSAGE_CHARS):
            yield start + piece_start, start + piece_end


def _single_spaced(text: str) -> tuple[str, np.ndarray]:
    """The text with one space between words of bounded length, and each of its characters' index in the original.

    spaCy makes words of extra whitespace, which would change the tree.
    """
    tidy = " ".join(word[:MAX_WORD_CHARS] for word in text.split())
    if tidy == text:
        return tidy, np.arange(len(text))
    words = (word.span() for word in re.finditer(r"\S+", text))
    origin = [index for start, end in words for index in range(start, min(end, start + MAX_WORD_CHARS) + 1)]
    return tidy, np.array(origin, dtype=np.int64)
