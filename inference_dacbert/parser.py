"""A fine-tuned parser from Python, and as a spaCy component, through which it serves as any command's `--parser`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import conllu
from spacy.parts_of_speech import IDS
from spacy.tokens import Doc
from spacy.vocab import Vocab

from base_dacbert.checkpoints.finding import unusable
from base_dacbert.errors import InputError
from base_dacbert.settings import from_flags
from modeling_dacbert.parsing_dacbert import CONLLU_KEY, ONE_SENTENCE
from preprocessing.treebanks.conllu import BLANK
from tasks_dacbert.parse import Parse
from tasks_dacbert.segmentation import Parsed, Text, single_spaced
from tasks_dacbert.task import Example, Guess

from .predict import PredictArguments, Predictor

DOCS_AT_ONCE = 256


class Parser:
    """A model from `finetune` with `task_kind="parse"`, or its export. It stays loaded between calls.

    Args:
        model_name_or_path: A folder, a Hub name or a result of `finetune`.
        **flags: Those of `dacbert predict --help_all`, such as `use_cpu` and `sentence_per_line`.
    """

    def __init__(self, model_name_or_path: str | os.PathLike[str], **flags: Any) -> None:
        self.predictor = Predictor(from_flags(PredictArguments, {"model_name_or_path": model_name_or_path, **flags}))
        if not isinstance(kind := self.predictor.kind, Parse):
            raise unusable(self.predictor.encoder.name, "it is no parser. Train one with `finetune --task_kind parse`")
        self.kind = kind

    def __call__(self, texts: str | Iterable[str | Sequence[str]]) -> conllu.SentenceList:
        """The sentences of a text or of several. In a list, a list of words is one sentence."""
        if hasattr(texts, "columns"):
            raise InputError("expected texts, not a table. Give one of its columns")
        examples = []
        for text in [texts] if isinstance(texts, str) else texts:
            if not isinstance(text, str | list | tuple) or not all(isinstance(word, str) for word in text):
                raise InputError(f"expected a text or a list of words, not {text!r:.60}")
            examples.append(Example("", {}, (text,)) if isinstance(text, str) else Example("", {}, ("",), text))
        answers = self.predictor.answer(examples)
        return conllu.parse("".join(answer["predicted_conllu"] for _, answer in answers))

    def doc(self, text: str) -> Any:
        """As a spaCy `Doc`, in which a multiword token is one token unless its words spell it."""
        return Component(self)(Doc(Vocab(), [text], [False]) if text else Doc(Vocab()))


class Component:
    """It finds the words itself, so it gives a new `Doc`. `doc.user_data["conllu"]` has all that it found."""

    def __init__(self, parser: Parser) -> None:
        self.parser, self.labels = parser, parser.kind.labels

    def __call__(self, doc: Any) -> Any:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Any], batch_size: int = 0) -> Iterator[Any]:
        docs = iter(docs)
        while batch := list(islice(docs, DOCS_AT_ONCE)):
            texts = [Text(single_spaced(doc.text), is_one_sentence=ONE_SENTENCE in doc.user_data) for doc in batch]
            yield from map(self._doc, batch, texts, self.parser.predictor.guess(texts))

    def _doc(self, given: Any, text: Text, guess: Guess) -> Any:
        words: list[Parsed] = guess.label
        starts = sorted({word.start for word in words})
        token_at, ends = {start: at for at, start in enumerate(starts)}, [*starts[1:], len(text.text)]
        chosen: dict[int, tuple[Parsed, int]] = {}  # for each token, its word that is nearest the root, with the head
        for place in sorted(range(len(words)), key=lambda place: _depth(words, place)):
            word = words[place]
            chosen.setdefault(word.start, (word, token_at[words[place + (word.to_head or 0)].start]))
        tokens, written = (
            [chosen[start] for start in starts],
            [text.text[a:b] for a, b in zip(starts, ends, strict=False)],
        )
        upos, lemmas, feats, relations = (
            [value if (value := getattr(word, column)) != BLANK else "" for word, _ in tokens]
            for column in ("upos", "lemma", "feats", "deprel")
        )
        doc = Doc(
            given.vocab,
            [token.rstrip(" ") for token in written],
            [token.endswith(" ") for token in written],
            tags=upos,
            pos=[tag if tag in IDS else "" for tag in upos],
            morphs=feats,
            lemmas=lemmas,
            heads=[head for _, head in tokens],
            deps=[relation or "dep" for relation in relations],
        )
        doc.user_data = given.user_data | {
            CONLLU_KEY: self.parser.kind.answer(Example("", {}, ()), text, guess)["predicted_conllu"]
        }
        return doc

    def to_bytes(self, **_: object) -> bytes:
        """The cache knows a parser by these."""
        return self.parser.predictor.encoder.fingerprint.encode()


def _depth(words: Sequence[Parsed], place: int) -> int:
    depth = 0
    while to_head := words[place].to_head:
        place, depth = place + to_head, depth + 1
    return depth
