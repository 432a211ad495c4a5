"""The paper's Figure 6 for a run: accuracy, loss and attachment scores against tokens seen, a row for each stage."""

from pathlib import Path
from typing import Any, BinaryIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from base_dacbert.checkpoints.run_record import ChunkSourceKind, RunRecord, StageRecord
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES

CURVES_NAME = "curves.png"
FEWEST_ROWS = 20  # a score from fewer is mostly chance, and is not published
LEAK_NOTE = (
    "This loss is leaky: the parser's chunks come from the unmasked text, so they hint at the masked words. "
    "Do not compare it with a baseline's loss."
)


def loss_name(chunk_source: ChunkSourceKind, predicts_tokens: bool) -> str:
    names = {"spacy": "leaky loss", "learned": "leak-free loss"} if predicts_tokens else {}
    return names.get(chunk_source or "", "loss")


def scored_rows(run: RunRecord) -> dict[str, int]:
    """The held-out rows behind a run's scores for masked tokens, for trees and for its chunker."""
    parts = {"tokens": run.data, "trees": run.data.trees, "chunks": run.data.sample or run.data}
    return {name: min(part.rows.validation, run.flags.max_eval_samples) for name, part in parts.items() if part}


def plot_curves(record: RunRecord, path: Path | BinaryIO) -> None:
    stages, has_trees = record.stages, scored_rows(record).get("trees", 0) >= FEWEST_ROWS
    figure = Figure(figsize=(10, 3.6 * len(stages)), layout="constrained")
    for row, (number, stage) in zip(figure.subfigures(len(stages), squeeze=False).flat, stages.items(), strict=True):
        titles = {"accuracy": "masked-token accuracy"} if stage.predicts_tokens else {"f1": "the chunker's F1"}
        titles["loss"] = loss_name(record.chunk_source, stage.predicts_tokens)
        if has_trees and any("eval_uas" in entry for entry in stage.history):
            titles["uas"] = "attachment scores"
        for axes, (metric, title) in zip(row.subplots(1, len(titles), sharex=True), titles.items(), strict=True):
            for key, label in _lines(stage, metric).items():
                _draw(axes, stage, key, label=label, **({"color": "0.65"} if key == metric else {"marker": "."}))
            axes.set(title=title if list(stages) == [2] else f"Stage {number}: {title}", xlabel="tokens seen")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.legend(frameon=False)
            axes.grid(alpha=0.25)
            if metric == "loss":
                axes.set_ylabel("nats")
            else:
                axes.yaxis.set_major_formatter(PercentFormatter(1))
    if record.chunk_source == "spacy":
        figure.supxlabel(LEAK_NOTE, fontsize="small")
    figure.savefig(path, format="png", dpi=120)


def _lines(stage: StageRecord, metric: str) -> dict[str, str]:
    """A plot's labels, by their key in the log."""
    if metric == "uas":
        return {"eval_uas": "UAS, validation", "eval_las": "LAS, validation"}
    logged = set().union(*stage.history)
    by_type = {
        f"eval_{metric}_{name}": f"{name}, validation" for name in AGREEMENT_TYPES if f"{metric}_{name}" in logged
    }
    leak_free = (
        {f"eval_leak_free_{metric}": "validation, leak-free"} if f"leak_free_{metric}" in stage.validation else {}
    )
    return by_type or {metric: "training", f"eval_{metric}": "validation"} | leak_free


def _draw(axes: Axes, stage: StageRecord, key: str, **style: Any) -> None:
    points = [entry for entry in stage.history if {key, "tokens"} <= entry.keys()]
    axes.plot([entry["tokens"] for entry in points], [entry[key] for entry in points], **style)
