"""The arguments of each predicate, with their roles."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from base_dacbert.checkpoints.finetuning_records import FinetuningRecord
from base_dacbert.errors import InputError
from dacbert.inference.examples import Example, Needs
from dacbert.inference.runner import Advance
from modeling_dacbert import EncoderForSemanticRoles
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER
from preprocessing.tasks.roles import FRAME, NO_ROLE, Propositions, with_roles
from preprocessing.tasks.task import word_text
from preprocessing.treebanks.raw_sentences import load_pipeline

from .head import Answer
from .words import WordHead

logger = logging.getLogger(__name__)

UNKNOWN_FRAME = "Y"  # as CoNLL-2009 marks a predicate
WORDS_PER_DOC = 2000  # spaCy's memory grows with a text


class RoleHead(WordHead):
    ARCHITECTURE = "ForSemanticRoles"
    MODEL = EncoderForSemanticRoles
    CONLL_SUFFIXES = (".conllu",)

    @classmethod
    def needs(cls, record: FinetuningRecord | None) -> Needs:
        return Needs(has_words=True, has_predicates=True)

    @property
    def columns(self) -> list[str]:
        return ["words", "predicted_roles"]

    def answer(self, examples: list[Example], advance: Advance) -> list[Answer]:
        sentences = list(map(self.words_of, examples))
        predicates = [
            self._verbs(words) if example.predicates is None else example.predicates
            for example, words in zip(examples, sentences, strict=True)
        ]
        found: list[list[dict[str, Any]]] = [
            [{"predicate": words[place], "index": place, "arguments": []} for place in places]
            for words, places in zip(sentences, predicates, strict=True)
        ]
        paired = [(window, *window.pair_up(predicates[window.sentence])) for window in self.windows(sentences)]
        paired = [(window, pairs, inputs) for window, pairs, inputs in paired if pairs]
        chosen = self.choose([window.inputs | inputs for window, _, inputs in paired], advance)
        for (window, pairs, _), choices in zip(paired, chosen, strict=True):
            for (column, place), choice in zip(pairs, choices.tolist(), strict=False):  # padding follows the pairs
                role, probability = self.label_and_probability(choice)
                if role != NO_ROLE:
                    argument = {"word": sentences[window.sentence][place], "index": place, "role": role}
                    found[window.sentence][column]["arguments"].append(argument | {"probability": probability})
        return [{"words": words, "predicted_roles": roles} for words, roles in zip(sentences, found, strict=True)]

    def as_lines(self, example: Example, answer: Answer) -> Iterable[Sequence[str]]:
        words, found = tuple(map(word_text, answer["words"])), answer["predicted_roles"]
        predicates, block = tuple(predicate["index"] for predicate in found), example.block
        if block and all(len(cells) >= FRAME for _, cells in block.lines):
            rows = [[*cells, NO_ROLE][: FRAME + 1] for _, cells in block.lines]
        else:
            rows = [[str(number), word, *[NO_ROLE] * (FRAME - 1)] for number, word in enumerate(words, start=1)]
        roles = [NO_ROLE] * len(predicates) * len(words)
        for column, (place, predicate) in enumerate(zip(predicates, found, strict=True)):
            rows[place][FRAME] = UNKNOWN_FRAME if rows[place][FRAME] == NO_ROLE else rows[place][FRAME]
            for argument in predicate["arguments"]:
                roles[column * len(words) + argument["index"]] = argument["role"]
        return with_roles(Propositions(words, predicates, block.comments if block else [], rows), roles)

    @cached_property
    def _tagger(self) -> Any:
        name = self.args.parser or DEFAULT_PARSER
        if not {"tagger", "morphologizer"} & set((nlp := load_pipeline(name)).pipe_names):
            raise InputError(f"the input names no predicates, and {name} has no tagger to find verbs. See --parser")
        logger.info(f"The input names no predicates, so they are the verbs that {name} finds.")
        return nlp

    def _verbs(self, words: list[str]) -> list[int]:
        from spacy.tokens import Doc

        nlp, verbs = self._tagger, []
        with nlp.memory_zone():
            for start in range(0, len(words), WORDS_PER_DOC):
                doc = Doc(nlp.vocab, list(map(word_text, words[start : start + WORDS_PER_DOC])))
                verbs += [start + token.i for token in nlp(doc, disable=["parser"]) if token.pos_ == "VERB"]
        return verbs
