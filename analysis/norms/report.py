"""A study's files: the data, the tables, the figures, and one page that holds the last two."""

import base64
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib.figure import Figure

from analysis.pages import render
from base_dacbert.files.output_folder import writing_into
from base_dacbert.files.spreadsheets import write_spreadsheet

from . import figures
from .tables import Table, last_layer_table, summary_table, tree_table
from .tree_metrics import METRICS, find_convention

if TYPE_CHECKING:
    from .study import NormStudy

RECORD_NAME = "norms.json"
LISTED_IN_PAGE = 50  # excluded sentences


def write_report(study: "NormStudy", folder: Path, overwrite: bool) -> None:
    convention = study.convention
    record = {"convention": convention, "controls": study.controls, "warnings": study.warnings}
    with writing_into(folder, RECORD_NAME, record, overwrite) as scratch:
        for name in ("sentences", "baseline", "excluded", *["correlations"] * bool(study.controls)):
            write_spreadsheet(getattr(study, name).assign(convention=convention), scratch / f"{name}.csv")
        if study.controls:
            study.norms.assign(convention=convention).to_parquet(scratch / "norms.parquet", index=False)
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # the tables beside the figure have the name
            parts = _Parts(study, scratch).write_all()
        page = render(
            "norms.html",
            study=study,
            rule=find_convention(convention).description,
            excluded=study.excluded.head(LISTED_IN_PAGE),
            **parts,
        )
        (scratch / "report.html").write_text(page, encoding="utf-8", errors="replace")


class _Parts:
    """Saves each table and figure as files, and returns it as the page needs it."""

    def __init__(self, study: "NormStudy", folder: Path) -> None:
        self.study, self.folder = study, folder
        (folder / "figures").mkdir()

    def write_all(self) -> dict[str, Any]:
        study = self.study
        parts = {
            "trees": self._table(tree_table(study)),
            "distributions": self._figure(figures.distributions(study), "distributions"),
            "models": {model: self._model(model, number) for number, model in enumerate(study.controls, start=1)},
        }
        if study.controls:
            parts["summary"] = self._table(summary_table(study))
            parts["by_layer"] = self._figure(figures.by_layer(study), "by_layer")
        return parts

    def _model(self, model: str, number: int) -> dict[str, Any]:
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', model)[:100]}"
        tables = [
            last_layer_table(self.study, model, stem),
            last_layer_table(self.study, model, f"{stem}-given-length", given_length=True),
        ]
        if control := self.study.controls[model]:
            tables.append(last_layer_table(self.study, control, f"{stem}-untrained"))
        maps = {m: self._figure(figures.heat_maps(self.study, model, m), f"{stem}-{m}") for m in METRICS}
        return {"tables": list(map(self._table, tables)), "heat_maps": maps}

    def _table(self, table: Table) -> Table:
        table.save(self.folder / "tables", self.study.convention)
        return table

    def _figure(self, figure: Figure, name: str) -> str:
        path = self.folder / "figures" / f"{name}.png"
        figure.savefig(path, dpi=110)
        figure.savefig(path.with_suffix(".pdf"))
        return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
