"""Probe every layer of several models on several treebanks, beside the controls."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from analysis import processes
from analysis.norms.options import Options
from analysis.norms.sentence_tables import Excluded, excluded_rows, excluded_table
from base_dacbert.checkpoints.names import short_labels

from .arguments import ProbeArguments
from .prober import Prober
from .scores import score_layer
from .splits import Split, split_treebank
from .subjects import find_subjects
from .words import Words

BASELINE = "(distance only)"

Row = tuple[str, int | None, str, int | None, str, float]  # of `ProbeStudy.scores`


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


def study_probes(args: ProbeArguments, options: Options) -> ProbeStudy:
    """It writes only to the cache. Treebanks and models that cannot be used are refused before any fit."""
    processes.refuse_launcher()
    treebanks = options.reader().read(args.treebank, needs_trees=True)
    splits = [split_treebank(treebank, args.max_train_samples, args.max_eval_samples) for treebank in treebanks]
    models = {
        label: find_subjects(source, label, options, args.last_only, control=not args.no_control)
        for source, label in short_labels(args.model_name_or_path).items()
    }
    rows: list[Row] = []
    excluded: list[Excluded] = [row for treebank in treebanks for row in excluded_rows(treebank)]
    warnings = [treebank.warning for treebank in treebanks if treebank.warning]
    read_by_none = {split.name: set(range(len(split.sentences))) for split in splits}
    for label, subjects in models.items():
        probers = [Prober(split, options.as_written) for split in splits]
        for subject in subjects:
            model = subject.measurer.label
            for prober, split in zip(probers, splits, strict=True):
                found = prober.scores(subject.measurer, f"{model}, step {subject.step:,}," if subject.step else model)
                for layer, scores in enumerate(found.layers):
                    rows += [(model, subject.step, split.name, layer, *score) for score in scores.items()]
                if subject is subjects[0]:
                    warnings += subject.measurer.warnings_on(split.name, split.sentences)
                    read_by_none[split.name] &= found.left_out.keys()
                    left_out = ((split.sentences[place], reason) for place, reason in found.left_out.items())
                    excluded += [(split.name, s.sent_id, s.where, label, reason) for s, reason in left_out]
        if found.reads_parse:
            warnings.append(
                f"{label} reads dependency chunks or a parse with its input, so a lead over other models may "
                "come from what it is given, and not from what it learned."
            )
    for split in splits:
        scores = _baseline(split, read_by_none[split.name], processes.own_device(options.use_cpu))
        rows += [(BASELINE, None, split.name, None, *score) for score in scores.items()]

    table = pd.DataFrame(rows, columns=["model", "step", "treebank", "layer", "probe", "score"])
    counts = [(s.measurer.label, s.step, s.tokens) for run in models.values() for s in run if s.step is not None]
    return ProbeStudy(
        table.astype({"step": "Int64", "layer": "Int64"}),
        pd.DataFrame(counts, columns=["model", "step", "tokens"]),
        list(models),
        {split.name: split.description for split in splits},
        excluded_table(excluded),
        warnings,
    )


def _baseline(split: Split, left_out: set[int], device: torch.device) -> dict[str, float]:
    """The same probes on vectors that say nothing. The tagger can then learn only the commonest tag."""
    train, test = (
        Words(sentences, np.zeros((sum(len(sentence.words) for sentence in sentences), 1), np.float16))
        for sentences in split.without(left_out)
    )
    return score_layer(train, test, device)
