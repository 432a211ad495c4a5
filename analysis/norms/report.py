"""A study's files: the data, the tables, the figures, and one page that holds the last two."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import catch_warnings, filterwarnings

import matplotlib
import pyarrow as pa
from matplotlib.figure import Figure
from pyarrow.parquet import ParquetWriter

from analysis.pages import TEMPLATES, as_data_url, render
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.spreadsheets import write_spreadsheet

from . import figures
from .findings import findings
from .table import Table
from .tables import last_layer_table, step_table, summary_table, tree_table
from .titles import model_titles
from .tree_metrics import METRICS, find_convention

if TYPE_CHECKING:
    from .study import NormStudy

LISTED_IN_PAGE = 50  # excluded sentences
ROWS_AT_ONCE = 50_000


def write_report(study: "NormStudy", folder: OutputFolder) -> None:
    convention = study.convention
    notes = {"convention": convention, "controls": study.controls, "runs": study.runs, "warnings": study.warnings}
    with folder.writing(**notes) as scratch:
        for name in ("sentences", "baseline", "excluded"):
            write_spreadsheet(getattr(study, name).assign(convention=convention), scratch / f"{name}.csv")
        if study.controls:
            write_spreadsheet(study.correlations.assign(convention=convention), scratch / "correlations.csv")
            _write_norms(study, scratch / "norms.parquet")
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), catch_warnings():
            filterwarnings("ignore", "Glyph .* missing from")  # the tables beside the figure have the name
            parts = _write_parts(study, scratch)
        rule, excluded = find_convention(convention).description, study.excluded.head(LISTED_IN_PAGE)
        parts |= {"findings": findings(study), "titles": model_titles(study)}
        page = render(TEMPLATES / "norms.html", study=study, rule=rule, excluded=excluded, **parts)
        (scratch / "report.html").write_text(page, encoding="utf-8", errors="replace")


def _write_norms(study: "NormStudy", path: Path) -> None:
    """A few rows at a time, since the file has plain text where the table has categories."""

    def rows_from(start: int) -> pa.Table:
        rows = study.norms.iloc[start : start + ROWS_AT_ONCE].assign(convention=study.convention)
        texts = dict.fromkeys(rows.select_dtypes("category"), str)
        return pa.Table.from_pandas(rows.astype(texts), preserve_index=False)

    with ParquetWriter(path, rows_from(0).schema) as writer:
        for start in range(0, len(study.norms), ROWS_AT_ONCE):
            writer.write_table(rows_from(start))


def _write_parts(study: "NormStudy", folder: Path) -> dict[str, Any]:
    """Save each table and figure as files, and return them as the page needs them."""

    def saved(table: Table) -> Table:
        table.save(folder / "tables", study.convention)
        return table

    def drawn(figure: Figure, name: str) -> str:
        figure.savefig(folder / "figures" / f"{name}.png", dpi=110)
        figure.savefig(folder / "figures" / f"{name}.pdf")
        return as_data_url(folder / "figures" / f"{name}.png")

    (folder / "figures").mkdir()
    parts = {"trees": saved(tree_table(study)), "distributions": drawn(figures.distributions(study), "distributions")}
    if study.controls:
        saved(summary_table(study, study.controls))  # the file has every checkpoint, and the page each run's last
        parts["summary"] = summary_table(study, study.latest_models)
        parts["by_layer"] = drawn(figures.by_layer(study), "by_layer")
    if study.runs:
        parts["by_step"] = drawn(figures.by_step(study), "by_step")
        names = {run: f"steps-{_stem(number, run)}" for number, run in enumerate(study.runs, start=1)}
        parts["step_tables"] = [saved(step_table(study, run, name)) for run, name in names.items()]
    models = {}
    for number, (model, control) in enumerate(study.controls.items(), start=1):
        stem = _stem(number, model)
        tables = [last_layer_table(study, model, stem)]
        tables.append(last_layer_table(study, model, f"{stem}-given-length", given_length=True))
        if control:
            tables.append(last_layer_table(study, control, f"{stem}-untrained"))
        maps = {metric: drawn(figures.heat_maps(study, model, metric), f"{stem}-{metric}") for metric in METRICS}
        models[model] = {"tables": list(map(saved, tables)), "heat_maps": maps}
    return parts | {"models": models}


def _stem(number: int, label: str) -> str:
    return f"{number}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', label)[:100]}"
