"""The paper's Figure 6 for a run: accuracy and loss against tokens seen, one row of plots per stage."""

from pathlib import Path
from typing import Any, BinaryIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from base_dacbert.checkpoints.run_record import ChunkSourceKind, RunRecord
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES

CURVES_NAME = "curves.png"
LEAK_NOTE = (
    "This loss is leaky: the parser's chunks come from the unmasked text, so they hint at the masked words. "
    "Do not compare it with a baseline's loss."
)


def loss_name(chunk_source: ChunkSourceKind, predicts_tokens: bool) -> str:
    names = {"spacy": "leaky loss", "learned": "leak-free loss"} if predicts_tokens else {}
    return names.get(chunk_source or "", "loss")


def plot_curves(record: RunRecord, path: Path | BinaryIO) -> None:
    stages = record.stages
    figure = Figure(figsize=(10, 3.6 * len(stages)), layout="constrained")
    for row, (number, stage) in zip(figure.subplots(len(stages), 2, squeeze=False), stages.items(), strict=True):
        titles = {"accuracy": "masked-token accuracy"} if stage.predicts_tokens else {"f1": "the chunker's F1"}
        titles["loss"] = loss_name(record.chunk_source, stage.predicts_tokens)
        for axes, (metric, title) in zip(row, titles.items(), strict=True):
            logged = set().union(*stage.history)
            for name in (by_type := [name for name in AGREEMENT_TYPES if f"{metric}_{name}" in logged]):
                _draw(axes, stage.history, f"eval_{metric}_{name}", label=f"{name}, validation", marker=".")
            if not by_type:
                _draw(axes, stage.history, metric, label="training", color="0.65")
                _draw(axes, stage.history, f"eval_{metric}", label="validation", marker=".")
                if f"leak_free_{metric}" in stage.validation:
                    _draw(axes, stage.history, f"eval_leak_free_{metric}", label="validation, leak-free", marker=".")
            axes.set(title=f"Stage {number}: {title}", xlabel="tokens seen")
            axes.xaxis.set_major_formatter(EngFormatter())
            axes.legend(frameon=False)
            axes.grid(alpha=0.25)
        row[0].yaxis.set_major_formatter(PercentFormatter(1))
        row[1].set_ylabel("nats")
    if record.chunk_source == "spacy":
        figure.supxlabel(LEAK_NOTE, fontsize="small")
    figure.savefig(path, format="png", dpi=120)


def _draw(axes: Axes, history: list[dict[str, float]], key: str, **style: Any) -> None:
    points = [entry for entry in history if key in entry]
    axes.plot([entry["tokens"] for entry in points], [entry[key] for entry in points], **style)
