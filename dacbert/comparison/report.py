"""The record of each arm and seed, and the report: each arm's scores, and how far they are from the baseline's."""

import logging
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from pydantic import BaseModel, Field
from scipy import stats

from analysis.pages import as_data_url, render
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import Record
from preprocessing.tables import write_spreadsheet

logger = logging.getLogger(__name__)

TEMPLATE = Path(__file__).with_name("templates") / "comparison.html"
LOSS, BLIMP = "leak_free_loss", "blimp"
TITLES = {LOSS: "leak-free loss", BLIMP: "BLiMP"}

Contents = dict[str, str]  # fingerprints, by `recipe`, `text`, or the name of a section that scores


class Point(BaseModel):
    tokens: int
    seconds: float
    leak_free_loss: float


class Begun(Record):
    """`runs/ARM-SEED/begun.json`, so that a stopped run is not finished on files that were edited since."""

    contents: Contents


class Result(Record):
    """`results/ARM-SEED.json`."""

    FORMAT = 2

    format_version: int = FORMAT  # a result that is read keeps its own
    arm: str
    seed: int
    settings: dict[str, list[str] | None]  # the flags of each section of the plan
    contents: Contents = Field(default_factory=dict)  # version 1 has none
    data_fingerprint: str
    chunker_weights: str | None
    is_timed: bool
    hardware: dict[str, str | int]
    parameters: int
    tokens: int
    seconds: float
    validation: dict[str, float]
    scores: dict[str, float | None]
    subsets: list[str]
    curve: list[Point]


def on_same_hardware(results: Sequence[Result]) -> bool:
    return all(result.hardware == results[0].hardware for result in results)


def difference_in_contents(one: Contents, other: Contents) -> str | None:
    """In words, of what both have a fingerprint for."""
    words = {"recipe": "another recipe", "text": "other text to pretrain on"}
    changed = (name for name in one if other.get(name, one[name]) != one[name])
    return next((words.get(name, f"other data for `{name}`") for name in changed), None)


def check_comparable(results: Sequence[Result], folder: Path) -> None:
    if not results:
        raise InputError(f"{folder} holds no result yet")
    if len({result.data_fingerprint for result in results}) > 1:
        raise InputError(f"the results in {folder} come from different text or vocabularies, and cannot be compared")
    recorded = [(f"{result.arm}-{result.seed}", result.contents) for result in results]
    for (name, contents), (other_name, other) in combinations(recorded, 2):
        if difference := difference_in_contents(contents, other):
            raise InputError(f"in {folder}, {other_name} was made with {difference} than {name}. Delete one of them")
    if len({result.chunker_weights for result in results} - {None}) > 1:
        raise InputError(f"the results in {folder} come from different chunkers. Give each machine a copy of one")
    if not on_same_hardware([result for result in results if result.is_timed]):
        raise InputError(f"the results in {folder} had a budget in time on different hardware, which is not fair")


def differences(results: Sequence[Result], baseline: str) -> pd.DataFrame:
    """Each arm's mean and deviation over seeds, and its difference from the baseline with Welch's 95% interval."""
    scores = pd.DataFrame([result.scores for result in results], index=[result.arm for result in results])
    rows = []
    for arm in scores.index.unique():
        for metric, column in scores.astype(float).items():
            ours, base = (column[column.index == name].to_numpy() for name in (arm, baseline))
            row = {"arm": arm, "metric": metric, "seeds": len(ours), "mean": ours.mean()}
            row["std"] = ours.std(ddof=1) if len(ours) > 1 else np.nan
            if arm != baseline and len(base):
                row["difference"] = ours.mean() - base.mean()
                if min(len(ours), len(base)) > 1 and np.ptp(ours) + np.ptp(base) > 0:
                    row["ci_low"], row["ci_high"] = stats.ttest_ind(ours, base, equal_var=False).confidence_interval()
            rows.append(row)
    return pd.DataFrame(rows, columns=["arm", "metric", "seeds", "mean", "std", "difference", "ci_low", "ci_high"])


def tables(results: Sequence[Result], baseline: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores and the differences, as text."""
    scores: dict[str, dict[str, str]] = {}
    gaps: dict[str, dict[str, str]] = {}
    for arm, runs in pd.DataFrame(map(dict, results)).groupby("arm", sort=False):
        scores[arm] = {"seeds": str(len(runs)), "parameters": f"{runs['parameters'].iloc[0]:,}"}
        scores[arm]["tokens seen"] = f"{runs['tokens'].mean():,.0f}"
        scores[arm]["minutes"] = f"{runs['seconds'].mean() / 60:.1f}" if on_same_hardware(results) else "n/a"
    for row in differences(results, baseline).itertuples():
        title = TITLES.get(row.metric, row.metric) + (" (subset)" if row.metric in results[0].subsets else "")
        scale, digits = (1, 3) if row.metric == LOSS else (100, 1)
        mean, deviation, gap, low, high = (scale * value for value in row[4:])
        spread = "" if np.isnan(deviation) else f" ± {deviation:.{digits}f}"
        scores[row.arm][title] = "undefined" if np.isnan(mean) else f"{mean:.{digits}f}{spread}"
        if not np.isnan(gap):
            interval = "" if np.isnan(low) else f" ({low:+.{digits}f} to {high:+.{digits}f})"
            gaps.setdefault(row.arm, {})[title] = f"{gap:+.{digits}f}{interval}"
    return pd.DataFrame(scores).T, pd.DataFrame(gaps).T.fillna("undefined")


def write_report(results: Sequence[Result], baseline: str, missing: list[str], folder: OutputFolder) -> None:
    scores, gaps = tables(results, baseline)
    with folder.writing(baseline=baseline, missing=missing) as scratch:
        write_spreadsheet(differences(results, baseline), scratch / "differences.csv")
        plot_curves(results).savefig(scratch / "curves.png", dpi=120)
        values = {"scores": scores, "gaps": gaps, "baseline": baseline, "missing": missing, "results": results}
        page = render(TEMPLATE, image=as_data_url(scratch / "curves.png"), **values)
        (scratch / "report.html").write_text(page, encoding="utf-8")
    logger.info(f"\n{scores.to_string()}")
    if len(gaps):
        logger.info(f"\nDifference from {baseline}, with its 95% interval over seeds:\n{gaps.to_string()}")
    total = len(results) + len(missing)
    logger.info(f"\nRuns done: {len(results)} of {total}. The report is in {folder.path / 'report.html'}")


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
