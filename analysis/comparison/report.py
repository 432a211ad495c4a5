"""The comparison's tables, its plot and its page, from whichever results there are."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats

from preprocessing.spreadsheets import write_spreadsheet

from ..output_folder import writing_into
from ..pages import render

RECORD_NAME, LOSS = "compare.json", "leak-free loss"
Result = dict[str, Any]  # one arm and seed, as `results/ARM-SEED.json` holds it


def on_same_hardware(results: Sequence[Result]) -> bool:
    return len({str(result["hardware"]) for result in results}) <= 1


def differences(results: Sequence[Result], baseline: str) -> pd.DataFrame:
    """Each arm's mean and deviation over seeds, and its difference from the baseline with Welch's 95% interval."""
    scores = pd.DataFrame([{"arm": result["arm"], **result["scores"]} for result in results]).set_index("arm")
    rows = []
    for arm in scores.index.unique():
        for metric, column in scores.astype(float).items():
            ours, base = (column[column.index == name].to_numpy() for name in (arm, baseline))
            row = {"arm": arm, "metric": metric, "seeds": len(ours), "mean": ours.mean()}
            row["deviation"] = ours.std(ddof=1) if len(ours) > 1 else np.nan
            if arm != baseline and len(base):
                row["difference"] = ours.mean() - base.mean()
                if min(len(ours), len(base)) > 1 and np.ptp(ours) + np.ptp(base) > 0:
                    row["ci_low"], row["ci_high"] = stats.ttest_ind(ours, base, equal_var=False).confidence_interval()
            rows.append(row)
    return pd.DataFrame(
        rows, columns=["arm", "metric", "seeds", "mean", "deviation", "difference", "ci_low", "ci_high"]
    )


def tables(results: Sequence[Result], baseline: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores and the differences, as text."""
    scores: dict[str, dict[str, str]] = {}
    gaps: dict[str, dict[str, str]] = {}
    for arm, runs in pd.DataFrame(results).groupby("arm", sort=False):
        scores[arm] = {"seeds": str(len(runs)), "parameters": f"{runs['parameters'].iloc[0]:,}"}
        scores[arm]["tokens seen"] = f"{runs['tokens'].mean():,.0f}"
    for row in differences(results, baseline).itertuples():
        scale, digits = (1, 3) if row.metric == LOSS else (100, 1)
        mean, deviation, gap, low, high = (scale * value for value in row[4:])
        spread = "" if np.isnan(deviation) else f" ± {deviation:.{digits}f}"
        scores[row.arm][row.metric] = "undefined" if np.isnan(mean) else f"{mean:.{digits}f}{spread}"
        if not np.isnan(gap):
            interval = "" if np.isnan(low) else f" ({low:+.{digits}f} to {high:+.{digits}f})"
            gaps.setdefault(row.arm, {})[row.metric] = f"{gap:+.{digits}f}{interval}"
    return pd.DataFrame(scores).T, pd.DataFrame(gaps).T.fillna("undefined")


def write_report(results: Sequence[Result], baseline: str, missing: Sequence[str], folder: Path) -> None:
    with writing_into(folder, RECORD_NAME, {"baseline": baseline, "missing": list(missing)}, overwrite=True) as scratch:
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
        tokens, seconds, loss = np.array(result["curve"], dtype=float).reshape(-1, 3).T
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
