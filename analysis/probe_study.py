"""`dacbert probe`: every layer of several models on several treebanks, beside the controls, and a run's live probe."""

import copy
import logging
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.finding import short_labels
from base_dacbert.devices import own_device, refuse_launcher
from base_dacbert.encoder import for_split_words
from base_dacbert.errors import InputError, counted
from base_dacbert.files.disk import check_writable
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import Record, digest
from base_dacbert.settings import require_at_least
from preprocessing.tables import write_spreadsheet
from preprocessing.treebanks.conllu import Sentence
from preprocessing.treebanks.reader import Treebank

from .measuring import METHOD_VERSION, Measurer, Step, untrained, with_checkpoints
from .pages import PLAIN_TEXT, save_figure, write_page
from .probing import HeadFinder, Words, evenly, score_layer
from .states import Encoded, Frozen, Request, encode, word_vectors
from .trees import Options, excluded_rows, excluded_table, left_out_rows, warn_of_excluded

logger = logging.getLogger(__name__)

PROBE_VERSION = 1  # raise it when the same vectors would give other scores
BASELINE = "(distance only)"
MIN_TRAIN, LIVE_TRAIN, LIVE_TEST = 50, 1000, 500  # sentences
HELD_OUT_SHARE = 0.3
_PART = re.compile(r"-ud-(train|dev|test)[^/\\]*, (line|sentence) \d+$")  # in a sentence's `where`


@dataclass
class ProbeArguments:
    output_dir: str = HfArg(help="For probes.csv and the report.")
    model_name_or_path: list[str] = HfArg(help="Encoders: folders or Hub names. A run stands for all its checkpoints.")
    treebank: list[str] = HfArg(help="CoNLL-U files, folders of them, or names such as UD_English-EWT.")
    max_train_samples: int = HfArg(default=4000, help="Sentences to fit on, at most.")
    max_eval_samples: int = HfArg(default=3000, help="Sentences to score on, at most.")
    last_only: bool = HfArg(default=False, help="Of a run's checkpoints, take only the last.")
    no_control: bool = HfArg(default=False, help="Skip the untrained copies.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace files that were changed.")

    def __post_init__(self) -> None:
        require_at_least(self, max_train_samples=MIN_TRAIN, max_eval_samples=1)

    @classmethod
    def refused_flags(cls) -> dict[str, str]:
        return {"convention": "it is for MDD and MHD, and a probe is scored on all words"}


@dataclass(frozen=True)
class ProbeStudy:
    """
    Args:
        scores: `model, step, treebank, layer, probe, score`. The baseline has no layer.
        checkpoints: `model, step, tokens`, for the models from `pretrain` and for the untrained copies.
        models: The labels of the models that were named.
        splits: For each treebank, what was fitted on and scored on.
        excluded: Each sentence that was left out, by one model or by all, with the reason.
        warnings: What a reader of the figures must know.
    """

    scores: pd.DataFrame
    checkpoints: pd.DataFrame
    models: list[str]
    splits: dict[str, str]
    excluded: pd.DataFrame
    warnings: list[str]

    @property
    def last(self) -> pd.DataFrame:
        """The scores of each model's last checkpoint."""
        steps = self.scores["step"].fillna(0)
        return self.scores[steps == steps.groupby(self.scores["model"]).transform("max")]

    @property
    def best(self) -> pd.DataFrame:
        """Of those, each probe's score at its best layer."""
        last = self.last
        return last.loc[last.groupby(["model", "treebank", "probe"], sort=False)["score"].idxmax()]


def run_probe(args: ProbeArguments, options: Options) -> ProbeStudy:
    folder = OutputFolder(args.output_dir, "probe", args.overwrite_output_dir)
    folder.check(args.treebank)
    study = study_probes(args, options)
    write_report(study, folder)
    for name, description in study.splits.items():
        logger.info(f"\n{name}, {description}:\n{_best_table(study, name).to_string()}")
    for warning in study.warnings:
        logger.warning(warning)
    warn_of_excluded(study.excluded, folder.path)
    logger.info(f"The report is in {folder.path / 'report.html'}")
    return study


def study_probes(args: ProbeArguments, options: Options) -> ProbeStudy:
    """It writes only to the cache. Treebanks and models that cannot be found are refused before any fit."""
    refuse_launcher()
    treebanks = options.reader().read(args.treebank, needs_trees=True)
    splits = [split_treebank(treebank, args.max_train_samples, args.max_eval_samples) for treebank in treebanks]
    labels = short_labels(args.model_name_or_path)
    models = {label: _find_subjects(source, label, args, options) for source, label in labels.items()}
    rows: list[tuple[Any, ...]] = []
    excluded = [row for treebank in treebanks for row in excluded_rows(treebank)]
    warnings = [treebank.warning for treebank in treebanks if treebank.warning]
    read_by_none = {split.name: set(range(len(split.sentences))) for split in splits}
    for label, subjects in models.items():
        probers = [_Prober(split, options.as_written) for split in splits]
        for model, step, _ in subjects:
            for prober, split in zip(probers, splits, strict=True):
                found = prober.scores(model, f"{model.label}, step {step:,}," if step else model.label)
                for layer, scores in enumerate(found.layers):
                    rows += [(model.label, step, split.name, layer, *score) for score in scores.items()]
                if model is subjects[0].model:  # a run's checkpoints share a tokenizer
                    warnings += model.warnings_on(split.name, split.sentences)
                    read_by_none[split.name] &= found.left_out.keys()
                    excluded += left_out_rows(split.name, split.sentences, found.left_out, label)
        if model.reads_parse:
            warnings.append(
                f"{label} reads dependency chunks or a parse with its input, so a lead over other models may "
                "come from what it is given, and not from what it learned."
            )
    for split in splits:
        scores = _baseline(split, read_by_none[split.name], own_device(options.use_cpu))
        rows += [(BASELINE, None, split.name, None, *score) for score in scores.items()]

    table = pd.DataFrame(rows, columns=["model", "step", "treebank", "layer", "probe", "score"])
    counts = [(s.model.label, s.step, s.tokens) for run in models.values() for s in run if s.tokens is not None]
    return ProbeStudy(
        table.astype({"step": "Int64", "layer": "Int64"}),
        pd.DataFrame(counts, columns=["model", "step", "tokens"]),
        list(models),
        {split.name: split.description for split in splits},
        excluded_table(excluded),
        warnings,
    )


class _Subject(NamedTuple):
    model: Measurer
    step: int | None
    tokens: int | None


def _find_subjects(source: str, label: str, args: ProbeArguments, options: Options) -> list[_Subject]:
    """A model's checkpoints, the oldest first, and then one untrained copy."""
    subjects = []
    for path in with_checkpoints(source)[-1 if args.last_only else 0 :]:
        model, step = Measurer.open(path, options, label), Step.of(path)
        subjects.append(_Subject(model, step.number, step.tokens) if step else _Subject(model, None, None))
    return subjects if args.no_control else [*subjects, _Subject(model.control(), 0, 0)]


def _baseline(split: "Split", left_out: set[int], device: torch.device) -> dict[str, float]:
    """The same probes on vectors that say nothing. The tagger can then learn only the commonest tag."""
    train, test = (
        Words(sentences, np.zeros((sum(len(sentence.words) for sentence in sentences), 1), np.float16))
        for sentences in split.without(left_out)
    )
    return score_layer(train, test, device)


@dataclass(frozen=True)
class Split:
    name: str
    train: list[Sentence]
    test: list[Sentence]
    description: str

    def __post_init__(self) -> None:
        if len(self.train) < MIN_TRAIN or not self.test:
            raise InputError(
                f"{(self.test or self.train)[-1].where}: {self.name} is too small to probe. It gives "
                f"{counted(len(self.train), 'sentence')} to fit on and {len(self.test)} to score, and it takes at "
                f"least {MIN_TRAIN} and 1"
            )

    @property
    def sentences(self) -> list[Sentence]:
        return self.train + self.test

    def without(self, places: Container[int]) -> tuple[list[Sentence], list[Sentence]]:
        """`train` and `test`, but for the sentences at those places of `sentences`."""
        train = [sentence for place, sentence in enumerate(self.train) if place not in places]
        return train, [sentence for place, sentence in enumerate(self.test, len(self.train)) if place not in places]


def split_treebank(treebank: Treebank, max_train: int, max_test: int, spare_test: bool = False) -> Split:
    """By its own files, or else with its last sentences held out, which keeps documents whole.

    Args:
        spare_test: Score on the dev file, where there are all three.
    """
    parts: dict[str, list[Sentence]] = {"train": [], "dev": [], "test": []}
    for sentence in treebank.sentences:
        parts[match[1] if (match := _PART.search(sentence.where)) else "train"].append(sentence)
    names = [name for name, sentences in parts.items() if sentences]
    if len(names) > 1:
        fitted, scored = names[0], names[1 if spare_test else -1]
        train, test, sources = parts[fitted], parts[scored], (f"the {fitted} file", f"the {scored} file")
    else:
        border = len(treebank.sentences) - round(HELD_OUT_SHARE * len(treebank.sentences))
        train, test = list(treebank.sentences[:border]), list(treebank.sentences[border:])
        sources = (f"the first {1 - HELD_OUT_SHARE:.0%}", "the rest")
    (train, of_train), (test, of_test) = _sample(train, max_train), _sample(test, max_test)
    return Split(
        treebank.name, train, test, f"fitted on {of_train} of {sources[0]}, and scored on {of_test} of {sources[1]}"
    )


def _sample(sentences: Sequence[Sentence], most: int) -> tuple[list[Sentence], str]:
    """With the words that say how many of them it has."""
    whole = f"the {counted(len(sentences), 'sentence')}"
    return [sentences[i] for i in evenly(len(sentences), most)], f"{most:,} of {whole}" if len(
        sentences
    ) > most else whole


class _LayerScores(Record):
    layers: list[dict[str, float]]  # the embedding first
    left_out: dict[int, str]  # the reason, by the sentence's place in the split


class _Prober:
    """For the checkpoints of one run. They share a tokenizer, which may have to parse, so it runs only once."""

    def __init__(self, split: Split, as_written: bool) -> None:
        self.split, self.as_written = split, as_written
        self.content = digest(len(split.train), [(s.tokens(as_written), s.words) for s in split.sentences])
        self.rows: list[Encoded] = []

    def scores(self, measurer: Measurer, name: str) -> _LayerScores:
        key = digest(METHOD_VERSION, PROBE_VERSION, measurer.encoder.fingerprint, measurer.is_untrained, self.content)
        path = measurer.options.cache / "probes" / f"{key}.json"
        with suppress(OSError, InputError):  # absent or damaged
            return _LayerScores.read(path)
        check_writable(path.parent)
        frozen = measurer.frozen()
        logger.info(f"Probing {name} on {self.split.name}.")
        self.rows = self.rows or encode(frozen.tokenizer, self.split.sentences, self.as_written)
        words, left_out = read_split(frozen, self.split, self.rows, range(frozen.layers + 1))
        if not all(np.isfinite(part.vectors).all() for pair in words for part in pair):
            raise InputError(f"cannot probe {name}: its hidden states are not finite numbers")
        by_layer = [score_layer(train, test, frozen.device) for train, test in words]
        scores = _LayerScores(layers=by_layer, left_out=left_out)
        scores.write(path)
        return scores


def read_split(
    frozen: Frozen, split: Split, rows: Sequence[Encoded], layers: Sequence[int]
) -> tuple[list[tuple[Words, Words]], dict[int, str]]:
    """For each layer, the words to fit on and to score. Then why the model cannot read the other sentences."""
    sentences = split.sentences
    left_out = {place: reason for place, row in enumerate(rows) if (reason := frozen.obstacle(sentences[place], row))}
    train, test = split.without(left_out)
    if len(train) < MIN_TRAIN or not test:
        place, reason = next(iter(left_out.items()))
        raise InputError(f"{sentences[place].where}: {reason}. {frozen.source} can read too little of {split.name}")
    border = sum(len(sentence.words) for sentence in train)
    vectors = word_vectors(frozen, [row for place, row in enumerate(rows) if place not in left_out], layers)
    return [(Words(train, layer[:border]), Words(test, layer[border:])) for layer in vectors], left_out


def read_live_split(treebank: str, options: Options) -> Split:
    """It needs no tokenizer, so a bad treebank can be refused before a corpus is prepared."""
    first, *others = options.reader().read(treebank, needs_trees=True)
    if others:
        raise InputError(f"{treebank} holds several treebanks, such as {first.name} and {others[0].name}. Name one")
    return split_treebank(first, LIVE_TRAIN, LIVE_TEST, spare_test=True)


class LiveProbe:
    """Watch a model learn syntax: a small head finder, fitted anew on the model as it is in memory."""

    def __init__(self, split: Split, tokenizer: Any) -> None:
        self.tokenizer, self.has_warned = for_split_words(copy.deepcopy(tokenizer)), False
        self.split, self.rows = split, encode(self.tokenizer, split.sentences, as_written=False)

    def uas(self, model: Any) -> float:
        """On held-out sentences, from the layer two thirds of the way up. `model` is unwrapped, and may have a head.

        The model's mode and gradients, and every global random state, stay as they were.
        """
        frozen, was_training = Frozen("the model", model.base_model, self.tokenizer), model.training
        model.eval()
        try:
            ((train, test),), left_out = read_split(
                frozen, self.split, self.rows, [Request().layer_among(frozen.layers)]
            )
        finally:
            model.train(was_training)
        if left_out and not self.has_warned:
            self.has_warned, count = True, counted(len(left_out), "sentence")
            logger.warning(f"The probe leaves out {count} of {self.split.name} ({next(iter(left_out.values()))}).")
        return float((HeadFinder(train, frozen.device).find(test) == test.heads).mean())


def write_report(study: ProbeStudy, folder: OutputFolder) -> None:
    with folder.writing(splits=study.splits, warnings=study.warnings) as scratch, matplotlib.rc_context(PLAIN_TEXT):
        for name, table in {
            "probes": study.scores,
            "checkpoints": study.checkpoints,
            "excluded": study.excluded,
        }.items():
            write_spreadsheet(table, scratch / f"{name}.csv")
        sections = {}
        for number, name in enumerate(study.splits, start=1):
            figures = {"layer": _by_layer(study, name)}
            if study.checkpoints["model"].duplicated().any():
                figures["tokens"] = _by_tokens(study, name)
            images = {by: save_figure(f, scratch / f"figures/{number}-by-{by}.png") for by, f in figures.items()}
            sections[name] = {"finding": _finding(study, name), "table": _best_table(study, name), "images": images}
        write_page(scratch / "report.html", "probes.html", study=study, sections=sections)


def _best_table(study: ProbeStudy, treebank: str) -> pd.DataFrame:
    """A row for each model and a column for each probe, with cells such as `83.1% at layer 8`."""
    cells: dict[str, dict[str, str]] = {}
    for row in study.best.query("treebank == @treebank").itertuples():
        place = "" if row.model == BASELINE else f" at layer {row.layer}"
        cells.setdefault(row.probe.upper(), {})[row.model] = f"{row.score:.1%}{place}"
    return pd.DataFrame(cells)


def _finding(study: ProbeStudy, treebank: str) -> str:
    uas = study.best.query("treebank == @treebank and probe == 'uas'").set_index("model")
    model = uas.loc[study.models, "score"].idxmax()
    control = (
        f"{uas['score'][untrained(model)]:.1%} for its untrained copy and " if untrained(model) in uas.index else ""
    )
    return (
        f"Layer {uas['layer'][model]} of {model} gives the right head for {uas['score'][model]:.1%} of the words, "
        f"against {control}{uas['score'][BASELINE]:.1%} for distance alone."
    )


def _by_layer(study: ProbeStudy, treebank: str) -> Figure:
    figure = _curves(study.last[study.last["treebank"] == treebank], "layer", "layer", study.models)
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    return figure


def _by_tokens(study: ProbeStudy, treebank: str) -> Figure:
    """Each checkpoint at its best layer."""
    scores = study.scores[study.scores["treebank"] == treebank]
    best = scores.groupby(["model", "step", "probe"], sort=False, dropna=False)["score"].max().reset_index()
    points = best.merge(study.checkpoints, how="left")
    points.loc[points["step"].fillna(0) == 0, "tokens"] = None  # drawn as a level
    figure = _curves(points, "tokens", "tokens seen", study.models)
    for axes in figure.axes:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(left=0)
    return figure


def _curves(scores: pd.DataFrame, column: str, title: str, models: list[str]) -> Figure:
    """A model that has no value in `column` is a level line."""
    styles = {BASELINE: ("black", "--")}
    for number, model in enumerate(models):
        styles |= {model: (f"C{number}", "-"), untrained(model): (f"C{number}", ":")}
    figure, lines = Figure(figsize=(10, 3.6 + 0.15 * len(models)), layout="constrained"), {}
    panels = scores.groupby("probe", sort=False)
    for axes, (probe, panel) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for model, points in panel.groupby("model", sort=False):
            colour, style = styles[model]
            if points[column].isna().all():
                lines[model] = axes.axhline(points["score"].iloc[0], color=colour, linestyle=style)
            else:
                (lines[model],) = axes.plot(points[column], points["score"], color=colour, linestyle=style, marker=".")
        axes.set(title=probe.upper(), xlabel=title)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(color="0.92")
    # Matplotlib leaves out a label that starts with an underscore.
    figure.legend(lines.values(), [f" {model}" for model in lines], loc="outside lower center", ncols=3, frameon=False)
    return figure
