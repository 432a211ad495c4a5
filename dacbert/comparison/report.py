"""The comparison's plot and its page, from whichever results there are."""

import base64
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from analysis.pages import render
from base_dacbert.files.output_folder import writing_into
from base_dacbert.files.spreadsheets import write_spreadsheet
from dacbert.comparison.differences import LOSS, Result, differences, on_same_hardware, tables

RECORD_NAME = "compare.json"


def write_report(
    results: Sequence[Result], baseline: str, missing: Sequence[str], folder: Path, overwrite: bool
) -> None:
    with writing_into(folder, RECORD_NAME, {"baseline": baseline, "missing": list(missing)}, overwrite) as scratch:
        write_spreadsheet(differences(results, baseline), scratch / "differences.csv")
        _curves(results).savefig(scratch / "curves.png", dpi=120)
        image = base64.b64encode((scratch / "curves.png").read_bytes()).decode()
        scores, gaps = tables(results, baseline)
        values = {"scores": scores, "gaps": gaps, "baseline": baseline, "missing": missing, "results": results}
        (scratch / "report.html").write_text(render("comparison.html", image=image, **values), encoding="utf-8")


def _curves(results: Sequence[Result]) -> Figure:
    """Against tokens and, if all ran on the same hardware, against time."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    has_time = on_same_hardware(results)
    panels = figure.subplots(1, 1 + has_time, sharey=True, squeeze=False)[0]
    arms, lines = list(dict.fromkeys(result["arm"] for result in results)), {}
    for result in results:
        tokens, seconds, loss = (
            np.array([point[key] for point in result["curve"]]) for key in ("tokens", "seconds", LOSS)
        )
        style = {"color": f"C{arms.index(result['arm'])}", "linewidth": 1, "marker": ".", "markersize": 3}
        (lines[f" {result['arm']}"],) = panels[0].plot(tokens, loss, **style)  # a leading underscore would hide it
        if has_time:
            panels[1].plot(seconds / 60, loss, **style)
    if has_time:
        panels[1].set(xlabel="minutes, with stage 1")
    panels[0].set(xlabel="tokens seen in stage 2", ylabel="leak-free held-out loss, in nats")
    panels[0].xaxis.set_major_formatter(EngFormatter())
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False, title="a line for each seed")
    return figure
