"""Dependency parsing: sentences, words, tags, lemmas and trees from running text, learned from a treebank."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain, count, pairwise, takewhile
from operator import eq
from pathlib import Path
from statistics import mode
from typing import Any, Self

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

from base_dacbert.checkpoints.contents import KEPT_HEADS
from base_dacbert.checkpoints.finding import file_of, unusable
from base_dacbert.encoder import Encoder, parser_of
from base_dacbert.errors import InputError, counted
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.arguments import ReadingFlags
from preprocessing.corpus.documents import read_sentences
from preprocessing.treebanks.conllu import BLANK, Sentence, Word

from .parser_head import BORDERS, COLUMNS, SENTENCE, EncoderForParsing, best_tree
from .segmentation import (
    MOST_CACHED,
    Parsed,
    Segmenter,
    Text,
    Token,
    as_written,
    joined,
    paragraphs,
    sentences_of,
    single_spaced,
)
from .task import (
    OWN_TASK,
    Answer,
    AnswerFlags,
    CardText,
    Example,
    Guess,
    Head,
    Inputs,
    Kind,
    Outputs,
    RowMaker,
    Split,
    Task,
    TaskArguments,
)

logger = logging.getLogger(__name__)

VERSION = 1  # of the config's `treebank`, and of the slots and hashes that the head was trained on
TRAINING_WORDS = 50  # a training row takes sentences until it has a random number of words below this
MOST_CLASSES = 500  # of features and of lemmas' rules. The rarest are left out
LARGE_VOCABULARY = 100_000
TEMPERATURES = np.geomspace(0.7, 4, 16)
DOUBTED = ("head", "deprel", "upos")  # whose probabilities are calibrated
HEAD_PROBABILITY = "HeadProb"

_USAGE = """\
import dacbert

parser = dacbert.Parser({{ checkpoint }})
for sentence in parser({{ example }}):
    print(sentence.serialize())
"""


def _example_inputs(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """A slot at each piece but the first, which may be anything."""
    rows, tokens = inputs["input_ids"].shape
    slots = torch.tensor([[0 if piece > 1 else SENTENCE, SENTENCE, piece, 1, 20, 30] for piece in range(1, tokens)])
    return {name: inputs[name] for name in ("input_ids", "attention_mask")} | {"slots": slots.repeat(rows, 1, 1)}


@dataclass
class Parse(Kind):
    """A row's text is a `Text`, and its label the list of its words. `labels` are the relations."""

    DESCRIPTION = "a treebank"
    HEAD = Head(
        "dependency parsing",
        "ForParsing",
        EncoderForParsing,
        {"logits": ("batch", "slots"), "heads": ("batch", "slots", "slots")},
        further_inputs={"slots": ("batch", "slots")},
        example=_example_inputs,
    )
    CARD = CardText("a dependency parser", "dacbert.Parser", None, "dependency-parsing", _USAGE)
    HAS_WORDS = READS_TREEBANKS = True
    CONLL_SUFFIX = ".conllu"
    WHEN_CUT = "parsed in parts, since a sentence has more than"
    FEWEST_SEEN = 16_000

    treebank: dict[str, Any] = field(default_factory=dict)  # all that is learned beside the weights
    language: str | None = None
    _sentence_ids: Iterator[int] = field(default_factory=partial(count, 1))

    @classmethod
    def read(cls, args: TaskArguments) -> Task:
        unused = ["text_column_names", "label_column_name", "do_regression", "multi_label", "label_separator"]
        args.refuse([*unused, "metric_name", "column_names"], "has no effect on a parser")
        flags = ReadingFlags(args.encoding, skip_broken=args.skip_broken)

        def read_labelled(path: Path) -> Split:
            if not (texts := list(map(as_written, read_sentences(path, flags)))):
                raise InputError(f"{path} holds no sentence")
            return Split(str(path), texts, [text.words for text in texts])

        train, dev = args.with_dev(read_labelled(args.files[0]), read_labelled)
        words = list(chain.from_iterable(train.labels))
        values = {column: [getattr(word, column) for word in words] for column in COLUMNS}
        values |= {"deprel": [word.deprel for word in words if word.to_head], "lemma": list(map(_lemma_rule, words))}
        classes = {column: [name for name, _ in Counter(of).most_common(MOST_CLASSES)] for column, of in values.items()}
        if not classes["deprel"]:
            raise InputError(f"{args.train_file} has no sentence of two words or more")
        treebank = {"format_version": VERSION, "classes": classes, "temperatures": [1.0] * len(DOUBTED)}
        treebank["root"] = mode(word.deprel for word in words if not word.to_head)
        treebank["segmenter"] = Segmenter.learn(train.texts).stored()
        logger.info(
            f"Read {len(train):,} training and {counted(len(dev), 'dev sentence')}, with "
            f"{counted(len(words), 'word')} and {counted(len(classes['deprel']), 'relation')} to learn from."
        )
        named = re.match(r"([a-z]{2,3})_\w+-ud-", args.files[0].name)  # as UD names its files
        kind = cls(tuple(classes["deprel"]), "las", treebank=treebank, language=named and named[1])
        return Task(kind, train, {OWN_TASK: dev}, read_labelled=read_labelled)

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter(**self.treebank["segmenter"])

    def strings(self, text: Text) -> Sequence[str]:
        return [text.text]

    def tokenizer(self, encoder: Encoder) -> Any:
        if parser_of(encoder.tokenizer):
            raise unusable(encoder.name, "it needs spaCy's parse of its input. See `dacbert add-chunker`")
        return encoder.word_tokenizer

    def new_model(self, build: Callable[[Any], PreTrainedModel]) -> PreTrainedModel:
        bare = build(AutoModel)
        bare.config.update({"treebank": self.treebank} | ({"language": self.language} if self.language else {}))
        if bare.config.vocab_size > LARGE_VOCABULARY:  # a treebank has too few of its pieces to improve them
            bare.get_input_embeddings().requires_grad_(False)
        model, start = EncoderForParsing(bare.config, bare), bare.config.name_or_path
        if start and (head := file_of(start, KEPT_HEADS)):
            with safe_open(head, "pt") as file:
                weights = {name.removeprefix("tree_head."): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                if "relation.weight" in weights:
                    trees = json.loads(file.metadata()["trees"])
                    model.parser_head.take_over(weights, trees["relations"], list(self.labels))
        return model

    def encode(self, texts: Sequence[Text], labels: Sequence[Any], maker: RowMaker) -> list[Inputs]:
        if not labels:
            return self.segmenter.rows(texts, maker)
        # Several sentences share a row, so that the model learns where one ends.
        chance, firsts, room = np.random.default_rng(0), [], 0
        for place, words in enumerate(labels):
            if room <= 0:
                firsts.append(place)
                room = int(chance.integers(TRAINING_WORDS))
            room -= len(words)
        passages = [joined(texts[first:stop]) for first, stop in pairwise([*firsts, len(texts)])]
        rows = self.segmenter.rows(passages, maker)
        for row in rows:
            row["labels"] = self._labels(row, passages[row["_text"]].words or ())
            row["_text"] = firsts[row["_text"]]
        return rows

    def _labels(self, row: Inputs, words: Sequence[Parsed]) -> np.ndarray:
        slots = {place: slot for slot, place in enumerate(map(tuple, row["_places"].tolist()))}
        labels = np.full((len(slots), 2 + len(COLUMNS)), IGNORE_INDEX)
        labels[1:, 0] = row["slots"][1:, 0]
        for place, word in enumerate(words):
            if (slot := slots.get(word[:2])) is not None:
                head = slots.get(words[place + (word.to_head or 0)][:2], IGNORE_INDEX)
                values = (
                    word.deprel if head not in (slot, IGNORE_INDEX) else "",
                    word.upos,
                    word.feats,
                    _lemma_rule(word),
                )
                pairs = zip(self._numbers, values, strict=True)
                labels[slot, 1:] = head, *(numbers.get(value, IGNORE_INDEX) for numbers, value in pairs)
        return labels

    @cached_property
    def _numbers(self) -> list[dict[str, int]]:
        return [{name: at for at, name in enumerate(self.treebank["classes"][column])} for column in COLUMNS]

    def reduce(self, logits: Tensor) -> Tensor:
        """For each slot: its best border and classes, the logits of its relation and tag, and its heads' scores."""
        sizes = [len(BORDERS), *map(len, self._numbers)]
        *parts, heads = logits.split([*sizes, logits.shape[-1] - sum(sizes)], dim=-1)
        return torch.cat([*(part.max(dim=-1, keepdim=True).indices for part in parts), *parts[1:3], heads], dim=-1)

    def decode(self, texts: Sequence[Text], rows: Sequence[Inputs], outputs: Outputs) -> list[Guess]:
        """If a text has a tree, `probability` has log-probabilities: `(words, its own value and the best, DOUBTED)`."""
        guesses = [Guess([], []) for _ in texts]
        for row, output in zip(rows, outputs, strict=True):
            text, (words, log_probabilities) = texts[row["_text"]], guesses[row["_text"]]
            found = self._words(text, row, output)
            edges = [place for place, (_, word) in enumerate(found) if word.border == SENTENCE or not place]
            for first, stop in pairwise([*edges, len(found)] if found else []):
                slots, given = zip(*found[first:stop], strict=True)
                parsed, of_given = self._sentence(given, output[list(slots)], list(slots))
                if words and text.is_one_sentence:  # a part of one that is too long for the model
                    root = next(place for place, word in enumerate(words) if not word.to_head) - len(words)
                    parsed[0] = parsed[0]._replace(border=min(parsed[0].border, SENTENCE - 1))
                    own = next(place for place, word in enumerate(parsed) if not word.to_head)
                    parsed[own] = parsed[own]._replace(to_head=root - own, deprel="dep", head_probability=0.0)
                words += parsed
                log_probabilities += of_given
        return guesses

    def _words(self, text: Text, row: Inputs, output: np.ndarray) -> list[tuple[int, Parsed]]:
        places, slots = np.asarray(row["_places"]).tolist(), np.asarray(row["slots"])
        if text.words is None:
            borders = output[: len(slots), 0].astype(int).clip(slots[:, 0], slots[:, 1]).tolist()
            return self.segmenter.words(text.text, places, borders, row["_end"])
        slot_of = {place: slot for slot, place in enumerate(map(tuple, places))}
        return [(slot_of[word[:2]], word) for word in text.words if word[:2] in slot_of]

    def _sentence(
        self, given: Sequence[Parsed], output: np.ndarray, slots: list[int]
    ) -> tuple[list[Parsed], list[Any]]:
        classes, temperatures, words = self.treebank["classes"], self.treebank["temperatures"], np.arange(len(given))
        start, middle, end = accumulate([1 + len(COLUMNS), len(classes["deprel"]), len(classes["upos"])])
        scores = _log_softmax(output[:, end:][:, slots] / temperatures[0])
        heads, parsed = best_tree(scores), []
        chosen = zip((heads - words).tolist(), np.exp(scores[words, heads]).tolist(), strict=True)
        best = output[:, 1:start].astype(int).tolist()
        for word, (to_head, probability), (deprel, upos, feats, rule) in zip(given, chosen, best, strict=True):
            relation = classes["deprel"][deprel] if to_head else self.treebank["root"]
            labels = relation, classes["upos"][upos], classes["feats"][feats], _lemma(word.form, classes["lemma"][rule])
            parsed.append(Parsed(*word[:4], to_head, *labels, probability))
        if given[0].to_head is None:
            return parsed, []
        relations = _log_softmax(output[:, start:middle] / temperatures[1])
        tables, of_given = (scores, relations, _log_softmax(output[:, middle:end] / temperatures[2])), []
        for place, word in enumerate(given):
            head = place + (word.to_head or 0)
            relation = self._numbers[0].get(word.deprel) if word.to_head and head == heads[place] else None
            owns = zip(tables, (head, relation, self._numbers[1].get(word.upos)), strict=True)
            of_own = [table[place, own] if own in range(table.shape[1]) else np.nan for table, own in owns]
            of_given.append([of_own, [table[place].max() for table in tables]])
        return parsed, of_given

    def calibrate(self, model: PreTrainedModel, dev: Split, rows: Sequence[Inputs], outputs: Outputs) -> Outputs:
        """The temperatures under which the dev file's own heads, relations and tags are likeliest."""
        step, likelihoods = 1 + len(rows) // 500, []
        for temperature in TEMPERATURES:
            self.treebank["temperatures"] = [temperature] * len(DOUBTED)
            guesses = self.decode(dev.texts, rows[::step], outputs[::step])
            likelihoods.append(np.nansum([own for guess in guesses for own, _ in guess.probability], axis=0))
        self.treebank["temperatures"] = TEMPERATURES[np.argmax(likelihoods, axis=0)].round(3).tolist()
        model.config.treebank = self.treebank
        return outputs

    def score(self, dev: Split, guessed: Sequence[Any]) -> float:
        return attachment_scores(dev.labels, guessed)["LAS"]

    def details(self, dev: Split, guessed: Sequence[Any], guess: Callable[[list[Any]], list[Any]]) -> dict[str, float]:
        """Running text has the dev file's paragraphs, or documents, and no other sign of where a sentence ends."""
        whole = paragraphs(dev.texts)
        raw = attachment_scores([one.words or () for one in whole], guess([Text(one.text) for one in whole]))
        given = attachment_scores(dev.labels, guessed)
        return {"UPOS": given["UPOS"], "UAS": given["UAS"]} | {f"raw {name}": value for name, value in raw.items()}

    def majority(self, train: Split, dev: Split) -> list[Any]:
        """The commonest pair of a direction and a relation."""
        to_head, deprel = mode((word.to_head, word.deprel) for word in chain.from_iterable(train.labels))
        return [[word._replace(to_head=to_head, deprel=deprel) for word in words] for words in dev.labels]

    def is_constant(self, guessed: Sequence[Any]) -> bool:
        return len({word.deprel for words in guessed for word in words if word.to_head}) == 1

    @classmethod
    def of_model(cls, config: PreTrainedConfig, flags: AnswerFlags) -> Self:
        if config.treebank["format_version"] > VERSION:
            raise unusable(config.name_or_path, "it is a parser from a later dacbert. Upgrade it")
        language = getattr(config, "language", None)
        return replace(super().of_model(config, flags), treebank=config.treebank, language=language)

    def text_of(self, example: Example) -> Text:
        if example.sentence:
            return as_written(example.sentence)
        words = (
            example.words if example.words is not None or not self.flags.split_at_spaces else example.texts[0].split()
        )
        if words:
            return as_written(Sentence("", "", tuple(Word(word, None) for word in words)))
        return Text(single_spaced(example.texts[0]), is_one_sentence=self.flags.sentence_per_line)

    @property
    def columns(self) -> list[str]:
        return ["predicted_conllu"]

    def answer(self, example: Example, text: Text, guess: Guess) -> Answer:
        if example.sentence:
            return {"predicted_conllu": self._filled_in(example.sentence, guess.label)}
        blocks = [_block(tokens, next(self._sentence_ids)) for tokens in sentences_of(text.text, guess.label)]
        return {"predicted_conllu": "# newpar\n" * bool(blocks) + "".join(blocks)}

    def _filled_in(self, sentence: Sentence, words: Sequence[Parsed]) -> str:
        """A column that the treebank left blank stays as the input has it."""
        learned = [column for column in COLUMNS if self.treebank["classes"][column] != [BLANK]]
        changes = []
        for number, (word, (_, row)) in enumerate(zip(words, sentence.rows(), strict=True), start=1):
            misc = [
                item
                for item in row.get("misc", BLANK).split("|")
                if item.partition("=")[0] not in (BLANK, HEAD_PROBABILITY)
            ]
            changes.append({column: getattr(word, column) for column in learned})
            changes[-1]["head"] = str(word.to_head and number + word.to_head)
            changes[-1]["misc"] = "|".join([f"{HEAD_PROBABILITY}={word.head_probability:.2f}", *misc])
        return sentence.changed(changes)

    def write_lines(self, path: Path, answered: Iterable[tuple[Example, Answer]]) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(answer["predicted_conllu"] for _, answer in answered)


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    """SciPy's takes longer to check its input than a sentence takes to decode."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _block(tokens: Sequence[Token], sent_id: int) -> str:
    text, number = "".join(token.form + " " * token.has_space for token in tokens), 0
    lines = [f"# sent_id = {sent_id}", f"# text = {text.rstrip(' ')}"]
    for form, has_space, words in tokens:
        misc = "" if has_space else "|SpaceAfter=No"
        if len(words) > 1:
            lines.append(f"{number + 1}-{number + len(words)}\t{form}\t_\t_\t_\t_\t_\t_\t_\t{misc[1:] or BLANK}")
        for word in words:
            number += 1
            lines.append(
                f"{number}\t{word.form}\t{word.lemma}\t{word.upos}\t_\t{word.feats}\t"
                f"{word.to_head and number + word.to_head}\t{word.deprel}\t_\t"
                f"{HEAD_PROBABILITY}={word.head_probability:.2f}{misc if len(words) == 1 else ''}"
            )
    return "\n".join(lines) + "\n\n"


def attachment_scores(true: Sequence[Sequence[Parsed]], found: Sequence[Sequence[Parsed]]) -> dict[str, float]:
    """F1 as UD's scorer has it: a word counts if it is in its place, and a relation counts without its subtype."""

    def items(texts: Sequence[Sequence[Parsed]]) -> dict[str, set[object]]:
        sets = {name: set[object]() for name in ("sentences", "words", "UPOS", "UAS", "LAS")}
        for number, words in enumerate(texts):
            keys = [(number, word.start, word.number, word.form.lower()) for word in words]
            starts = [word.start for word in words if word.border == SENTENCE]
            sets["sentences"].update((number, *span) for span in pairwise([*starts, None]))
            for place, (key, word) in enumerate(zip(keys, words, strict=True)):
                head = keys[at] if (at := place + (word.to_head or 0)) in range(len(keys)) else None
                values = (), word.upos, head, (head, word.deprel.partition(":")[0])
                for name, value in zip(list(sets)[1:], values, strict=True):
                    sets[name].add((key, value))
        return sets

    wanted, given = items(true), items(found)
    return {name: 2 * len(wanted[name] & given[name]) / (len(wanted[name]) + len(given[name])) for name in wanted}


def _lemma_rule(word: Parsed) -> str:
    """Whether to write the form in lower case, how many letters to drop from its end, and what to add."""
    if word.lemma == BLANK != word.form:
        return BLANK
    is_lowered = word.lemma == word.lemma.lower()
    form = word.form.lower() if is_lowered else word.form
    kept = sum(takewhile(bool, map(eq, form, word.lemma)))
    return f"{'a' if is_lowered else 'A'}{len(form) - kept}+{word.lemma[kept:]}"


@lru_cache(MOST_CACHED)
def _lemma(form: str, rule: str) -> str:
    if rule == BLANK:
        return BLANK
    dropped, _, added = rule[1:].partition("+")
    stem = form.lower() if rule[0] == "a" else form
    return single_spaced(stem[: len(stem) - int(dropped)] + added) or form if int(dropped) <= len(stem) else stem
