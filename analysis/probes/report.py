"""A study's files: its tables, its figures, and one page that holds the figures and each model's best scores."""

from pathlib import Path
from warnings import catch_warnings, filterwarnings

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from analysis.pages import TEMPLATES, as_data_url, render
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.spreadsheets import write_spreadsheet

from . import figures
from .study import BASELINE, ProbeStudy
from .subjects import untrained


def write_report(study: ProbeStudy, folder: OutputFolder) -> None:
    with folder.writing(splits=study.splits, warnings=study.warnings) as scratch:
        for name, table in {
            "probes": study.scores,
            "checkpoints": study.checkpoints,
            "excluded": study.excluded,
        }.items():
            write_spreadsheet(table, scratch / f"{name}.csv")
        (scratch / "figures").mkdir()
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), catch_warnings():
            filterwarnings("ignore", "Glyph .* missing from")  # the table above the figure has the name
            sections = {
                name: {
                    "finding": finding(study, name),
                    "table": best_table(study, name),
                    "by_layer": _saved(figures.by_layer(study, name), scratch / f"figures/{number}-by-layer.png"),
                    "by_tokens": _saved(figures.by_tokens(study, name), scratch / f"figures/{number}-by-tokens.png"),
                }
                for number, name in enumerate(study.splits, start=1)
            }
        page = render(TEMPLATES / "probes.html", study=study, sections=sections)
        (scratch / "report.html").write_text(page, encoding="utf-8", errors="replace")


def best_table(study: ProbeStudy, treebank: str) -> pd.DataFrame:
    """A row for each model and a column for each probe, with cells such as `83.1% at layer 8`."""
    cells: dict[str, dict[str, str]] = {}
    for row in study.best.query("treebank == @treebank").itertuples():
        place = "" if row.model == BASELINE else f" at layer {row.layer}"
        cells.setdefault(row.probe.upper(), {})[row.model] = f"{row.score:.1%}{place}"
    return pd.DataFrame(cells)


def finding(study: ProbeStudy, treebank: str) -> str:
    uas = study.best.query("treebank == @treebank and probe == 'uas'").set_index("model")
    model = uas.loc[study.models, "score"].idxmax()
    control = (
        f"{uas['score'][untrained(model)]:.1%} for its untrained copy and " if untrained(model) in uas.index else ""
    )
    return (
        f"Layer {uas['layer'][model]} of {model} gives the right head for {uas['score'][model]:.1%} of the words, "
        f"against {control}{uas['score'][BASELINE]:.1%} for distance alone."
    )


def _saved(figure: Figure | None, path: Path) -> str | None:
    if figure is None:
        return None
    figure.savefig(path, dpi=110)
    return as_data_url(path)
