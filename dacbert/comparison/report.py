"""The comparison's page, plot and printed tables, from whichever results there are."""

import logging
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from analysis.pages import as_data_url, render
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.spreadsheets import write_spreadsheet
from dacbert.comparison.results import Result, differences, on_same_hardware, tables, unchecked_note

logger = logging.getLogger(__name__)

TEMPLATE = Path(__file__).with_name("templates") / "comparison.html"


def write_report(results: Sequence[Result], baseline: str, missing: list[str], folder: OutputFolder) -> None:
    scores, gaps = tables(results, baseline)
    if note := unchecked_note(results):
        logger.warning(note)
    with folder.writing(baseline=baseline, missing=missing) as scratch:
        write_spreadsheet(differences(results, baseline), scratch / "differences.csv")
        plot_curves(results).savefig(scratch / "curves.png", dpi=120)
        values = {"scores": scores, "gaps": gaps, "baseline": baseline, "missing": missing, "results": results}
        page = render(TEMPLATE, image=as_data_url(scratch / "curves.png"), note=note, **values)
        (scratch / "report.html").write_text(page, encoding="utf-8")
    logger.info(f"\n{scores.to_string()}")
    if len(gaps):
        logger.info(f"\nDifference from {baseline}, with its 95% interval over seeds:\n{gaps.to_string()}")
    total = len(results) + len(missing)
    logger.info(f"\n{len(results)} of {total} runs are done. The report is in {folder.path / 'report.html'}")


def plot_curves(results: Sequence[Result]) -> Figure:
    """Against tokens and, if all ran on the same hardware, against time."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    has_time = on_same_hardware(results)
    panels = figure.subplots(1, 2 if has_time else 1, sharey=True, squeeze=False)[0]
    arms, lines = list(dict.fromkeys(result.arm for result in results)), {}
    for result in results:
        tokens, loss = [point.tokens for point in result.curve], [point.leak_free_loss for point in result.curve]
        style = {"color": f"C{arms.index(result.arm)}", "linewidth": 1, "marker": ".", "markersize": 3}
        (lines[f" {result.arm}"],) = panels[0].plot(tokens, loss, **style)  # a leading underscore would hide it
        if has_time:
            panels[1].plot([point.seconds / 60 for point in result.curve], loss, **style)
            panels[1].set(xlabel="minutes, with stage 1")
    panels[0].set(xlabel="tokens seen in stage 2", ylabel="leak-free held-out loss, in nats")
    panels[0].xaxis.set_major_formatter(EngFormatter())
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False, title="a line for each seed")
    return figure
