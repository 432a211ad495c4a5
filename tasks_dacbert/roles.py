"""Semantic roles: a role, or none, for each pair of a given predicate and a word.

Files are laid out as Universal Propositions are: CoNLL-U with a column of frames, and a column of roles for each
predicate. A row's label is those columns, end to end, and a guess has only the places in them that hold a role.
"""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from conllu.parser import DEFAULT_FIELDS
from torch import Tensor
from transformers import AutoModel, PreTrainedModel

from base_dacbert.errors import InputError, counted
from modeling_dacbert import EncoderForSemanticRoles
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER
from preprocessing.tables import BrokenRows
from preprocessing.word_columns import Block, ColumnFile, Evidence, Line, evidence_of_words, open_columns
from preprocessing.words import load_pipeline

from .labels import warn_of_unknown
from .task import OWN_TASK, Answer, CardText, Example, Guess, Head, Inputs, Sign, Split, Task, TaskArguments
from .words import WINDOW, Output, Window, WordKind, word_text

logger = logging.getLogger(__name__)

# Columns, counted from 0. Outside English, a predicate has a Y and its frame in the last two of CoNLL-U's ten.
FORM, MARK, FRAME = 1, 8, 10
NO_ROLE, PREDICATE, ROLE_F1 = "_", "V", "role_f1"
UNKNOWN_FRAME = "Y"  # as CoNLL-2009 marks a predicate
ARGUMENTS = "up:argheads"  # the second release has a predicate's arguments in this one column, as in A0:1|A1:3
WORDS_PER_DOC = 2000  # spaCy's memory grows with a text
_LAYOUT = "roles need the ten columns of CoNLL-U, and then the frame in column 11, or a Y and the frame in 9 and 10"
_ROLE = re.compile(r"_|\w[\w.:+|-]*")

_USAGE = """\
import torch
from modeling_dacbert import EncoderForSemanticRoles
from transformers import AutoTokenizer

checkpoint = {{ checkpoint }}
tokenizer = AutoTokenizer.from_pretrained(checkpoint{{ at_revision }})
model = EncoderForSemanticRoles.from_pretrained(checkpoint{{ at_revision }})

words, predicate = ["Davis", "had", "seen", "Mason", "in", "the", "bar", "."], 2
inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
starts = torch.tensor([[inputs.word_to_tokens(word).start for word in range(len(words))]])
pairs = torch.tensor([[(predicate, word) for word in range(len(words))]])
roles = model(**inputs, word_starts=starts, pairs=pairs).logits[0].argmax(dim=-1).tolist()
print([(word, model.config.id2label[role]) for word, role in zip(words, roles)])
"""


class Propositions(NamedTuple):
    """A sentence with its predicates given."""

    words: tuple[str, ...]
    predicates: tuple[int, ...]  # their places among the words
    comments: list[str]
    rows: list[list[str]]  # each word's cells, up to its frame


def _example_inputs(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each token but the first as a word, and the first and the last of them as predicates."""
    rows, tokens = inputs["input_ids"].shape
    words = torch.arange(tokens - 1)
    pairs = torch.cartesian_prod(words[[0, -1]], words)
    return inputs | {"word_starts": (words + 1).repeat(rows, 1), "pairs": pairs.repeat(rows, 1, 1)}


class Roles(WordKind):
    DESCRIPTION = "semantic roles"
    HEAD = Head(
        "semantic roles",
        "ForSemanticRoles",
        EncoderForSemanticRoles,
        {"logits": ("batch", "word_pairs")},
        further_inputs={"word_starts": ("batch", "words"), "pairs": ("batch", "word_pairs")},
        example=_example_inputs,
    )
    CARD = CardText(
        "a model that finds a predicate's arguments", "EncoderForSemanticRoles", None, "semantic-role-labeling", _USAGE
    )
    CONLL_SUFFIX = ".conllu"
    NOTHING = NO_ROLE
    WHEN_CUT = "searched for arguments in windows of"

    @classmethod
    def sign(cls, args: TaskArguments) -> Sign | None:
        if args.label_column_name or evidence_of_words(args.files[0], args, None) < Evidence.SURE:
            return None
        file = open_columns(args.files[0], args)
        has_roles = _frame_column(file) and not file.iob_columns()
        return Sign("it has columns for predicates and their arguments") if has_roles else None

    @classmethod
    def read(cls, args: TaskArguments) -> Task:
        unused = ["text_column_names", "label_column_name", "do_regression", "multi_label", "label_separator"]
        args.refuse([*unused, "metric_name"], "has no effect on roles")
        train, roles = _read(args.files[0], args)
        names = (NO_ROLE, *sorted({role for _, role in roles}))

        def read_labelled(path: Path) -> Split:
            split, roles = _read(path, args)
            warn_of_unknown(roles, names)
            return split

        train, dev = args.with_dev(train, read_labelled)
        in_train, in_dev = (sum(len(sentence.predicates) for sentence in split.texts) for split in (train, dev))
        logger.info(
            f"Read {len(train):,} training and {counted(len(dev), 'dev sentence')}, "
            f"with {in_train:,} and {counted(in_dev, 'predicate')}, and {counted(len(names) - 1, 'role')}"
        )
        return Task(cls(names, ROLE_F1), train, {OWN_TASK: dev}, read_labelled=read_labelled)

    def strings(self, text: Propositions) -> Sequence[str]:
        return text.words

    def usual_length(self, task: Task, tokenizer: Any) -> int:
        """That of the longest sentence, since an argument outside its predicate's window is missed."""
        texts = (" ".join(text.words) for split in (task.train, *task.dev.values()) for text in split.texts)
        return max(WINDOW, *(len(tokenizer.tokenize(text, add_special_tokens=True, verbose=False)) for text in texts))

    def new_model(self, build: Callable[[Any], PreTrainedModel]) -> PreTrainedModel:
        bare = build(AutoModel)
        return EncoderForSemanticRoles(bare.config, bare)

    def lay_out(self, window: Window, text: Propositions, labels: Sequence[str]) -> tuple[list[Output], Inputs]:
        """A predicate is paired with the words of the one window that has it nearest the middle."""
        places, own = {word: place for place, word in enumerate(window.pieces)}, set(window.own)
        pairs = [(column, word) for column, at in enumerate(text.predicates) if at in own for word in places]
        slots = [column * len(text.words) + word for column, word in pairs]
        inputs = {
            "word_starts": [first for first, *_ in window.pieces.values()],
            "pairs": [(places[text.predicates[column]], places[word]) for column, word in pairs],
            "_is_cut": not window.is_whole,
        }
        if labels:
            inputs["labels"] = [self.number_of(labels[slot]) for slot in slots]
        return [Output(place, slot) for place, slot in enumerate(slots)], inputs

    def decode(self, texts: Sequence[Any], rows: Sequence[Inputs], outputs: Sequence[np.ndarray]) -> list[Guess]:
        guesses = [Guess({}, {}) for _ in texts]
        for sentence, slot, role, probability in self.choices(rows, outputs):
            if role != NO_ROLE:
                guesses[sentence].label[slot], guesses[sentence].probability[slot] = role, probability
        return guesses

    def score(self, dev: Split, guessed: Sequence[Any]) -> float:
        """F1 over the labelled arguments."""
        gold = sum(role != NO_ROLE for roles in dev.labels for role in roles)
        pairs = zip(dev.labels, guessed, strict=True)
        right = sum(roles[slot] == role for roles, found in pairs for slot, role in found.items())
        return 2 * right / (gold + sum(map(len, guessed)))

    def majority(self, train: Split, dev: Split) -> list[Any]:
        return [{}] * len(dev)

    def is_constant(self, guessed: Sequence[Any]) -> bool:
        return not any(guessed)

    @classmethod
    def check_example(cls, example: Example) -> None:
        places, words = example.columns.get("predicates"), example.words
        if example.block and _frame_column(example.block.file):
            _propositions(example.block)
        elif places is not None and not (
            isinstance(places, list) and words is not None and all(place in range(len(words)) for place in places)
        ):
            raise InputError(f"{example.where}: predicates must be a list of places in a list of words, counted from 0")

    def text_of(self, example: Example) -> Propositions:
        if example.block and _frame_column(example.block.file):
            return _propositions(example.block)[0]
        words, given = self.words_of(example), example.columns.get("predicates")
        return Propositions(words, self._verbs(words) if given is None else tuple(sorted(set(map(int, given)))), [], [])

    @property
    def columns(self) -> list[str]:
        return ["words", "predicted_roles"]

    def answer(self, example: Example, text: Propositions, guess: Guess) -> Answer:
        found: list[Any] = [{"predicate": text.words[at], "index": at, "arguments": []} for at in text.predicates]
        for slot, role in sorted(guess.label.items()):
            column, at = divmod(slot, len(text.words))
            argument = {"word": text.words[at], "index": at, "role": role, "probability": guess.probability[slot]}
            found[column]["arguments"].append(argument)
        return {"words": list(text.words), "predicted_roles": found}

    def as_lines(self, example: Example, answer: Answer) -> Iterable[Sequence[str]]:
        """As a training file would have them, in the input's own layout if it has one."""
        block = example.block
        if block and _frame_column(block.file):
            rows = _propositions(block)[0].rows
        elif block and block.file.is_conllu:
            rows = [[*cells, NO_ROLE] for _, cells in block.lines]
        else:
            rows = [[str(at + 1), word_text(word), *[NO_ROLE] * (FRAME - 1)] for at, word in enumerate(answer["words"])]
        frame = len(rows[0]) - 1 if rows else FRAME
        for predicate in answer["predicted_roles"]:
            roles = {argument["index"]: argument["role"] for argument in predicate["arguments"]}
            if frame == FRAME:  # only English marks the predicate in its own column
                own = rows[predicate["index"]]
                own[FRAME] = UNKNOWN_FRAME if own[FRAME] == NO_ROLE else own[FRAME]
                roles.setdefault(predicate["index"], PREDICATE)
            for at, cells in enumerate(rows):
                cells.append(roles.get(at, NO_ROLE))
        return [*([comment] for comment in (block.comments if block else ())), *rows]

    @cached_property
    def _tagger(self) -> Any:
        name = self.flags.parser or DEFAULT_PARSER
        if not {"tagger", "morphologizer"} & set((nlp := load_pipeline(name)).pipe_names):
            raise InputError(f"the input names no predicates, and {name} has no tagger to find verbs. See --parser")
        logger.info(f"The input names no predicates, so they are the verbs that {name} finds.")
        return nlp

    def _verbs(self, words: Sequence[str]) -> tuple[int, ...]:
        from spacy.tokens import Doc

        nlp, verbs = self._tagger, []
        with nlp.memory_zone():
            for start in range(0, len(words), WORDS_PER_DOC):
                doc = Doc(nlp.vocab, list(map(word_text, words[start : start + WORDS_PER_DOC])))
                verbs += [start + token.i for token in nlp(doc, disable=["parser"]) if token.pos_ == "VERB"]
        return tuple(verbs)


@lru_cache(maxsize=8)
def _frame_column(file: ColumnFile) -> int | None:
    """None for a file that names no predicates."""
    rows = [cells for block in file.sample for _, cells in block.lines]
    if file.is_conllu and any(cells[MARK : MARK + 1] == [UNKNOWN_FRAME] for cells in rows):
        return MARK + 1
    return FRAME if ARGUMENTS in file.names or (file.is_conllu and any(len(cells) > FRAME for cells in rows)) else None


def _propositions(block: Block) -> tuple[Propositions, list[Line]]:
    """And each word's roles. `V` marks the predicate, which is given, so it is no role."""
    lines = _in_columns(block) if ARGUMENTS in block.file.names else block.checked_lines(FRAME)
    frame = _frame_column(block.file) or FRAME
    rows = [[*cells, NO_ROLE][: frame + 1] for _, cells in lines]
    marks = (cells[FRAME if frame == FRAME else MARK] for cells in rows)
    predicates = tuple(place for place, mark in enumerate(marks) if mark not in (NO_ROLE, "", "-"))
    roles = [Line(where, [NO_ROLE if r == PREDICATE else r for r in cells[frame + 1 :]]) for where, cells in lines]
    return Propositions(tuple(word_text(cells[FORM]) for cells in rows), predicates, block.comments, rows), roles


def _in_columns(block: Block) -> list[Line]:
    """A sentence of the second release, as the first has it for English."""
    names = block.file.names
    words = [dict(zip(names, cells, strict=True)) for _, cells in block.checked_lines(len(names))]
    frames = [word.get("up:pred", word.get("up:preds", NO_ROLE)) for word in words]
    arguments = [word[ARGUMENTS].split("|") for word, frame in zip(words, frames, strict=True) if frame != NO_ROLE]
    columns = [{head: role for role, _, head in (item.rpartition(":") for item in items)} for items in arguments]
    cells = (
        [
            *(word.get(name, "_") for name in DEFAULT_FIELDS),
            frame,
            *(roles.get(word["id"], NO_ROLE) for roles in columns),
        ]
        for word, frame in zip(words, frames, strict=True)
    )
    return [Line(line.where, of_word) for line, of_word in zip(block.lines, cells, strict=True)]


def _with_roles(block: Block) -> tuple[Propositions, list[Line]]:
    sentence, lines = _propositions(block)
    frame = len(sentence.rows[0])  # its column, counted from 1
    for where, roles in lines:
        if len(roles) != len(sentence.predicates):
            raise InputError(
                f"{where}: {counted(len(roles), 'role column')}, "
                f"but column {frame} names {counted(len(sentence.predicates), 'predicate')} in this sentence"
            )
        for column, role in enumerate(roles, start=frame + 1):
            if not _ROLE.fullmatch(role):
                raise InputError(
                    f"{where}, column {column}: {role!r:.60} is not a role, such as ARG0, nor {NO_ROLE} for none"
                )
    return sentence, lines


def _read(path: Path, args: TaskArguments) -> tuple[Split, list[tuple[str, str]]]:
    """Also gives each argument's place and role."""
    file, broken = open_columns(path, args), BrokenRows(args.skip_broken, "sentence")
    if not _frame_column(file):
        raise InputError(f"{path}: {_LAYOUT}")
    file.word_column(None)  # which refuses a file without one
    sentences, labels, arguments = [], [], []
    for sentence, lines in broken.counted(path, broken.without(_with_roles, file.blocks())):
        sentences.append(sentence)
        arguments += [(where, role) for where, roles in lines for role in roles if role != NO_ROLE]
        labels.append(tuple(role for column in zip(*(roles for _, roles in lines), strict=True) for role in column))
    if not arguments:
        raise InputError(f"{path} has no argument: it names no predicate, or every role is {NO_ROLE} or {PREDICATE}")
    return Split(str(path), sentences, labels), arguments
